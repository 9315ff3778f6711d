package clientconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/tlsauth"
)

const registryKeyPrefix = "schema.registry."

// isRegistryKey reports whether key is read by LoadRegistry instead of Load.
func isRegistryKey(key string) bool {
	return hasPrefix(key, registryKeyPrefix, "basic.auth.", "bearer.auth.")
}

// RegistryConfig holds the connection settings of a schema registry.
type RegistryConfig struct {
	// URLs have no credentials.
	URLs       []string
	HTTPClient *http.Client
	// Authorize adds the credentials to a request.
	Authorize func(*http.Request) error
}

// LoadRegistry reads the registry's settings from the file at path, unless path is empty. urls
// are separated by commas; "kafka-config" selects the file's schema.registry.url.
func LoadRegistry(urls, path string, log *zap.Logger) (config RegistryConfig, err error) {
	file := newProperties("")
	if path != "" {
		if file, err = readProperties(path); err != nil {
			return config, err
		}
	}
	// The brokers' ssl keys do not apply to the registry. The others have an optional prefix.
	p := newProperties(file.directory)
	for _, key := range slices.Sorted(maps.Keys(file.values)) {
		if isRegistryKey(key) {
			p.values[strings.TrimPrefix(key, registryKeyPrefix)] = file.values[key]
		}
	}
	if urls == "kafka-config" {
		if urls = p.getValue("url"); urls == "" {
			return config, errors.New("--kafka-config has no schema.registry.url")
		}
	}
	for _, key := range []string{"url", "basic.auth.user.info"} {
		if strings.Contains(p.values[key], "{{") && (key != "url" || p.usedKeys[key]) {
			return config, fmt.Errorf("%s%s contains a placeholder; replace it with the actual value", registryKeyPrefix, key)
		}
	}
	var urlUser *url.Userinfo
	for address := range strings.SplitSeq(urls, ",") {
		parsed, err := url.Parse(strings.TrimSpace(address))
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return config, errors.New("expected an http:// or https:// URL, or kafka-config to use that file's schema.registry.url")
		}
		urlUser, parsed.User = cmp.Or(urlUser, parsed.User), nil
		config.URLs = append(config.URLs, parsed.String())
	}
	getTLS, tlsErr := readTLS(p, log)
	config.Authorize, err = readRegistryCredentials(p, file, urlUser)
	if err := cmp.Or(p.checkPlaceholders(), tlsErr, err); err != nil {
		return config, fmt.Errorf("%s: %w", path, err)
	}
	for _, key := range p.listUnusedKeys() {
		if hasPrefix(key, "ssl.") && p.values[key] != "" && !tuningKeyPattern.MatchString(key) {
			return config, fmt.Errorf("the security setting %s is not supported; check its spelling, or remove it", quoteToken(registryKeyPrefix+key))
		}
	}
	config.HTTPClient = &http.Client{Transport: registryTransport{getTLS}, CheckRedirect: checkTokenRedirect}
	return config, nil
}

// A registryTransport opens a connection for each request, with the current TLS stores. Requests
// are rare, because schemas are cached.
type registryTransport struct{ getTLS func() *tls.Config }

func (t registryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	const maxResponseBytes = 16 << 20
	config := t.getTLS().Clone()
	config.ServerName = request.URL.Hostname()
	tlsauth.AcceptCommonName(config)
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true, TLSHandshakeTimeout: 5 * time.Second}
	response, err := transport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	}
	return response, err
}

// readRegistryCredentials reads the registry's keys in p. file has the SASL keys that they may inherit.
func readRegistryCredentials(p, file properties, user *url.Userinfo) (func(*http.Request) error, error) {
	switch source := strings.ToUpper(p.getValue("basic.auth.credentials.source")); source {
	case "SASL_INHERIT":
		jaas, err := parseJAAS(file.getValue("sasl.jaas.config"), file.directory)
		if err != nil {
			return nil, err
		}
		user = url.UserPassword(cmp.Or(jaas.getValue("username"), file.getValue("sasl.username")), cmp.Or(jaas.getValue("password"), file.getValue("sasl.password")))
	case "", "URL", "USER_INFO":
		userInfo := p.getValue("basic.auth.user.info")
		if name, password, hasColon := strings.Cut(userInfo, ":"); !hasColon && (userInfo != "" || source == "USER_INFO") {
			return nil, errors.New("basic.auth.user.info must be USER:PASSWORD")
		} else if hasColon && (user == nil || source != "URL") {
			user = url.UserPassword(name, password)
		}
	default:
		return nil, fmt.Errorf("basic.auth.credentials.source is %s; use USER_INFO, URL or SASL_INHERIT", quoteToken(source))
	}
	getToken, err := readRegistryTokenSource(p, file)
	if err != nil {
		return nil, err
	}
	if getToken != nil && user != nil {
		return nil, errors.New("the registry has both basic and bearer credentials; keep one of them")
	}
	headers := map[string]string{
		"Target-Sr-Cluster":          p.getValue("bearer.auth.logical.cluster"),
		"Confluent-Identity-Pool-Id": p.getValue("bearer.auth.identity.pool.id"),
	}
	maps.DeleteFunc(headers, func(_, value string) bool { return value == "" })
	return func(request *http.Request) error {
		for name, value := range headers {
			request.Header.Set(name, value)
		}
		if user != nil {
			password, _ := user.Password()
			request.SetBasicAuth(user.Username(), password)
		} else if getToken != nil {
			token, err := getToken()
			request.Header.Set("Authorization", "Bearer "+token)
			return err
		}
		return nil
	}, nil
}

// readRegistryTokenSource returns nil if no bearer token is configured.
func readRegistryTokenSource(p, file properties) (func() (string, error), error) {
	token, endpoint := p.getValue("bearer.auth.token"), p.getValue("bearer.auth.issuer.endpoint.url")
	oauthKeys, jaas := newProperties(p.directory), newProperties(p.directory)
	switch source := strings.ToUpper(p.getValue("bearer.auth.credentials.source")); {
	case source == "" && token == "" && endpoint == "":
		return nil, nil
	case (source == "" || source == "STATIC_TOKEN") && token != "":
		return func() (string, error) { return token, nil }, nil
	case source == "SASL_OAUTHBEARER_INHERIT":
		var err error
		if jaas, err = parseJAAS(file.getValue("sasl.jaas.config"), file.directory); err != nil {
			return nil, err
		}
		oauthKeys, endpoint = file, cmp.Or(endpoint, file.getValue(tokenEndpointKey))
	case source == "" || source == "OAUTHBEARER":
		jaas.values["clientId"], jaas.values["clientSecret"] = p.getValue("bearer.auth.client.id"), p.getValue("bearer.auth.client.secret")
		if jaas.values["clientId"] == "" || jaas.values["clientSecret"] == "" {
			return nil, errors.New("OAUTHBEARER requires bearer.auth.client.id and bearer.auth.client.secret")
		}
		for key, value := range p.values {
			if hasPrefix(key, "ssl.truststore.", "ssl.ca.") {
				jaas.values[key] = value
			}
		}
		jaas.values["scope"] = p.getValue("bearer.auth.scope")
	default:
		return nil, fmt.Errorf("bearer.auth.credentials.source is %s; use STATIC_TOKEN with bearer.auth.token, OAUTHBEARER or SASL_OAUTHBEARER_INHERIT", quoteToken(source))
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("OAUTHBEARER requires bearer.auth.issuer.endpoint.url, as an https:// address")
	}
	return newClientCredentialsSource(parsed, oauthKeys, jaas)
}
