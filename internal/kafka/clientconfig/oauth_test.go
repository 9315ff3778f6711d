package clientconfig

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestOAuthSecretIsNotSentToARedirectTarget(t *testing.T) {
	t.Parallel()
	var requestCount atomic.Int32
	otherServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requestCount.Add(1) }))
	defer otherServer.Close()
	endpoint := httptest.NewServer(http.RedirectHandler(otherServer.URL, http.StatusTemporaryRedirect))
	defer endpoint.Close()

	config := must(loadContent(t, "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"+
		"sasl.oauthbearer.client.id=weir\nsasl.oauthbearer.client.secret=s3cret\n"+tokenEndpointKey+"="+endpoint.URL))
	_, _, err := config.SASL.Authenticate(t.Context(), "")
	if err == nil || !strings.Contains(err.Error(), "307") || requestCount.Load() != 0 {
		t.Errorf("got %v and %d requests to the redirect target; expected an error with the status, and none", err, requestCount.Load())
	}
}
