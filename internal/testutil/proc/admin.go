package proc

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/weirbridge/weir/internal/status"
)

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Get fetches a path, such as /metrics, from an admin address. Any status but
// 200 is an error.
func Get(ctx context.Context, adminAddress, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+adminAddress+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return body, err
}

// GetStatus fetches a stage's /status.
func GetStatus(ctx context.Context, adminAddress string) (status.Report, error) {
	var report status.Report
	body, err := Get(ctx, adminAddress, "/status")
	if err == nil {
		err = json.Unmarshal(body, &report)
	}
	return report, err
}
