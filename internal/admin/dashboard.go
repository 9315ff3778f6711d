package admin

import (
	"crypto/rand"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
)

//go:embed web/index.html web/sign-in.html web/assets
var webFiles embed.FS

var signInPage = template.Must(template.ParseFS(webFiles, "web/sign-in.html"))

func newDashboardHandler() http.Handler {
	files, _ := fs.Sub(webFiles, "web") // fs.Sub fails only for a malformed directory name.
	return http.FileServerFS(files)
}

// serveSignIn serves the sign-in page. Its CSS is inline, because /assets requires
// authentication.
func serveSignIn(w http.ResponseWriter, refused bool) {
	nonce := rand.Text()
	w.Header().Set("Content-Security-Policy", strings.Replace(contentSecurityPolicy, "style-src 'self'", "style-src 'nonce-"+nonce+"'", 1))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(http.StatusUnauthorized)
	_ = signInPage.Execute(w, map[string]any{"Nonce": nonce, "Refused": refused})
}
