package control

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// Only the client is constructed, so no address is dialled.
func TestAdminTokenNeedsTLSOffLoopback(t *testing.T) {
	t.Parallel()
	tokenFile := writeTempFile(t, []byte("secret"))
	for address, expectRefusal := range map[string]bool{
		"stage.invalid:7879": true, "http://stage.invalid/weir": true, "HTTP://localhost.invalid": true,
		"https://stage.invalid:7879": false, "localhost:7879": false, "http://127.0.0.1": false,
		"[::1]:7879": false, ":7879": false, "0.0.0.0:7879": false,
	} {
		_, err := (&Target{Admin: address, AdminTokenFile: tokenFile}).newClient()
		if expectRefusal && (!usage.Is(err) || !strings.Contains(err.Error(), "--admin-ca")) || !expectRefusal && err != nil {
			t.Errorf("--admin %s: got %v, expected refusal: %v", address, err, expectRefusal)
		}
		for _, allowed := range []Target{{Admin: address}, {Admin: address, AdminTokenFile: tokenFile, BehindMesh: true}} {
			if _, err := allowed.newClient(); err != nil {
				t.Errorf("%+v: %v", allowed, err)
			}
		}
	}
}

func TestStatusShowsWarnings(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"state":"idle","warnings":["orders-dlt expires dead letters","second"]}`))
	}))
	defer server.Close()
	expectOutput(t, &StatusCommand{Target: Target{Admin: server.URL}}, "Warning: orders-dlt expires dead letters\n", "Warning: second\n")
}
