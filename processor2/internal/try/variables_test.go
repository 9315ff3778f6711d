package try

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runTryWithConfig(t *testing.T, config string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weir.yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return runTry(t, "1", "--config", path)
}

func TestVariablesInExpressionsAndTemplatesStayText(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.URL.Path + " " + string(body)
	}))
	defer server.Close()
	t.Setenv("CODE", `s3cret"+"\(1+1)`)
	for config, expected := range map[string]string{
		"/\nrequest: '\"${CODE} $${CODE} \\(.value)\"'": `/ s3cret"+"\(1+1) ${CODE} 1`,
		"/\nrequest: '{\"${CODE}\": 1}'":                `/ {"s3cret\"+\"\\(1+1)":1}`,
		"/${CODE}":                                      `/s3cret"+"\(1+1) 1`,
		`/${CODE}/\(.value)`:                            `/s3cret"+"\(1+1)/1 1`,
		`/\("${CODE}")`:                                 `/s3cret"+"\(1+1) 1`,
	} {
		output := runTryWithConfig(t, "http: "+server.URL+config)
		if len(requests) == 0 {
			t.Errorf("%q made no call:\n%s", config, output)
		} else if request := <-requests; request != expected || strings.Contains(output, "s3cret") {
			t.Errorf("%q sent %s; expected %s, and no secret in:\n%s", config, request, expected, output)
		}
	}
}

func TestExpressionErrorsAndResultsOmitVariables(t *testing.T) {
	t.Setenv("CODE", `a"s3cret\(s3cret, and enough text for jq to truncate`)
	for config, expected := range map[string]string{
		`request: '{a: "${CODE}" 1}'`:        `unexpected token "1" at column 15`,
		`request: '{a: ${CODE}}'`:            `put ${NAME} in double quotes`,
		`request: '"${UNSET}"'`:              `UNSET, which is empty or not set`,
		`request: '"${CODE}" + 1'`:           `cannot add: string ([hidden]`,
		`result: '{a: "${CODE}"}'`:           `{"a":"[hidden]"}`,
		`result-key: '"${CODE}" | tonumber'`: `tonumber cannot be applied`,
		`result-header: 'a: ${CODE}'`:        `[hidden]`,
		`result-header: 'a: \("${CODE}"/2)'`: `\("${CODE}" / 2): cannot divide`,
		`reject-when: 'error("${CODE}")'`:    `error: [hidden]`,
	} {
		output := runTryWithConfig(t, "exec: cat\ncompare: no\n"+config)
		if expectSubstrings(t, output, expected); strings.Contains(output, "s3cret") {
			t.Errorf("the output for %q has a secret:\n%s", config, output)
		}
	}
}

func TestVariablesReachTheServiceIntact(t *testing.T) {
	const secret = "s3cret/@#?+&%41 =:"
	received := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		received <- password + r.URL.Query().Get("code") + r.Header.Get("Code")
		http.Error(w, password+" "+r.URL.RawQuery+" "+r.URL.Query().Get("code"), http.StatusInternalServerError)
	}))
	defer server.Close()
	t.Setenv("CODE", secret)
	t.Setenv("HOST", server.Listener.Addr().String())
	t.Setenv("CREDENTIALS", "ada:"+secret)
	t.Setenv("BASE", server.URL+"/a?b=1")
	t.Setenv("QUERY", "b=1&code=a%2Bb")
	for config, expected := range map[string]string{
		`http://ada:${CODE}@${HOST}/`:                   secret,
		`http://${CREDENTIALS}@${HOST}/\(.value)`:       secret,
		`http://${HOST}/?code=${CODE}`:                  secret,
		`http://${HOST}/?b=\(.value)&code=${CODE}`:      secret,
		`${BASE}&code=${CODE}`:                          secret,
		`http://${HOST}/?${QUERY}`:                      "a+b",
		"${BASE}\nheader: {Code: '$${CODE}'}":           "${CODE}",
		"${BASE}\nheader: {Code: '$${CODE}\\(.value)'}": "${CODE}1",
	} {
		output := runTryWithConfig(t, "http: "+config)
		if len(received) == 0 {
			t.Errorf("%q made no call:\n%s", config, output)
		} else if value := <-received; value != expected || strings.Contains(output, "s3cret") {
			t.Errorf("%q sent %s; expected %s, and no secret in:\n%s", config, value, expected, output)
		}
	}
}
