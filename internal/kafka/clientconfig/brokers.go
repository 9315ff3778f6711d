package clientconfig

import (
	"fmt"
	"net"
	"strconv"
	"strings"
)

const defaultPort = "9092"

// ParseBrokers converts lists such as "a:9092, SASL_SSL://b:9093" into addresses.
func ParseBrokers(lists ...string) ([]string, error) {
	var addresses []string
	for entry := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(lists, " "), ",", " ")) {
		address := entry
		if _, rest, ok := strings.Cut(entry, "://"); ok {
			address = strings.TrimSuffix(rest, "/")
		}
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":" + defaultPort
		}
		host, port, _ := net.SplitHostPort(address)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
			return nil, fmt.Errorf("%q is not a broker's address; write HOST:PORT, such as 127.0.0.1:9092", entry)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}
