package legacy

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
)

// maxCookies bounds a cookieStore, since a service may set a cookie for each path.
const maxCookies = 1000

// A cookieStore holds the cookies of one service. It is emptied when it would exceed maxCookies.
type cookieStore struct {
	mu  sync.Mutex
	jar *cookiejar.Jar
	// keys has the name, domain and path of each cookie stored in jar.
	keys map[[3]string]struct{}
}

func newCookieStore() *cookieStore {
	store := &cookieStore{}
	store.resetJar()
	return store
}

func (s *cookieStore) resetJar() {
	s.jar, _ = cookiejar.New(nil) // New never fails. One host needs no public suffix list.
	s.keys = map[[3]string]struct{}{}
}

func (s *cookieStore) listCookies(target *url.URL) []*http.Cookie {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jar.Cookies(target)
}

func (s *cookieStore) storeCookies(target *url.URL, cookies []*http.Cookie) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, cookie := range cookies {
		key := [3]string{cookie.Name, cookie.Domain, cookie.Path}
		if !strings.HasPrefix(cookie.Path, "/") {
			key[2] = path.Dir(target.Path)
		}
		if _, exists := s.keys[key]; !exists && len(s.keys) == maxCookies {
			s.resetJar()
		}
		s.keys[key] = struct{}{}
		s.jar.SetCookies(target, cookies[i:i+1])
	}
}

// discardSession empties the store, unless another call has already replaced the refused cookies.
func (s *cookieStore) discardSession(target *url.URL, refused []*http.Cookie) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.EqualFunc(s.jar.Cookies(target), refused, func(a, b *http.Cookie) bool { return a.Name == b.Name && a.Value == b.Value }) {
		s.resetJar()
	}
}
