// Package clientconfig parses a --kafka-config file: its properties, TLS stores and
// SASL credentials.
package clientconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/text"
)

// Config is the content of a --kafka-config file. The zero value selects plaintext
// without authentication.
type Config struct {
	Path     string
	Brokers  []string
	ClientID string
	Rack     string
	// GetTLS is nil for plaintext. It reloads the stores when their files change.
	// Callers must not modify its result.
	GetTLS      func() *tls.Config
	SASL        sasl.Mechanism
	Consumer    ConsumerSettings
	Compression []kgo.CompressionCodec // Compression is empty to select the client's default.
	// EscapeHint is a suffix for authentication errors. See buildEscapeHint.
	EscapeHint string
}

var (
	// A key that does not match settingNamePattern may be a fragment of a secret, and is never
	// logged.
	settingNamePattern = regexp.MustCompile(`^([a-z][a-z0-9_-]{0,30}(\.[a-z0-9_-]{1,30})+|acks|retries|debug|partitioner|listeners)$`)
	// tuningKeyPattern matches keys that tune another client's implementation. Ignoring them
	// does not reduce security.
	tuningKeyPattern = regexp.MustCompile(`^(sasl\.login\.(refresh|retry|connect|read)\.|sasl\.kerberos\.|` +
		`ssl\.(keymanager\.algorithm|trustmanager\.algorithm|secure\.random\.implementation|ca\.certificate\.stores)$|` +
		`sasl\.oauthbearer\.(scope\.claim\.name|sub\.claim\.name|header\.urlencode)$)`)
	// brokerKeyPattern matches keys that only a broker reads. Client files often have them,
	// and Java ignores them there.
	brokerKeyPattern = regexp.MustCompile(`^(listener\.name\.|security\.inter\.broker\.protocol$|` +
		`ssl\.(client\.auth|principal\.mapping\.rules|allow\.(dn|san)\.changes)$|` +
		`sasl\.(enabled\.mechanisms|mechanism\.(inter\.broker|controller)\.protocol)$|sasl\.server\.|` +
		`sasl\.oauthbearer\.(jwks\.|expected\.|clock\.skew\.seconds$))`)
	// prefixedKeyPattern matches security keys under a prefix, as Spring and Kafka Connect
	// write them.
	prefixedKeyPattern = regexp.MustCompile(`[._](security[._]protocol|sasl[._]jaas[._]config|bootstrap[._-]servers)$|^(security_protocol|bootstrap_servers)$`)
)

// Load parses a file written for the Java client or for librdkafka.
func Load(path string, log *zap.Logger) (Config, error) {
	p, err := readProperties(path)
	if err != nil {
		return Config{}, err
	}
	config, err := parseConfig(p, log)
	if err != nil {
		return Config{}, fmt.Errorf("%w%s", err, p.escapeHint)
	}
	config.Path, config.EscapeHint = path, p.escapeHint
	return config, nil
}

func parseConfig(p properties, log *zap.Logger) (config Config, err error) {
	config.ClientID, config.Rack = p.getValue("client.id"), p.getValue("client.rack")
	servers := p.getValue("bootstrap.servers", "metadata.broker.list")
	if err := p.checkPlaceholders(); err != nil {
		return Config{}, err
	}
	for _, key := range []string{"bootstrap.servers", "security.protocol"} {
		if hasPrefix(p.values[key], `"`, "'") {
			return Config{}, fmt.Errorf("%s is in quotes; in a properties file they are part of the value, so remove them from every setting", key)
		}
	}
	if config.Brokers, err = ParseBrokers(servers); err != nil {
		return Config{}, fmt.Errorf("bootstrap.servers: %w", err)
	}
	if config.Consumer, err = readConsumerSettings(p); err != nil {
		return Config{}, err
	}
	if config.Compression, err = readCompression(p); err != nil {
		return Config{}, err
	}
	if err := checkPartitioner(p); err != nil {
		return Config{}, err
	}

	// An unused key with one of strictPrefixes is an error.
	strictPrefixes := []string{"security."}
	protocol := strings.ToUpper(p.getValue("security.protocol"))
	switch protocol {
	case "":
		if err := checkImplicitPlaintext(p, servers); err != nil {
			return Config{}, err
		}
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	default:
		return Config{}, fmt.Errorf("security.protocol is %s; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", quoteToken(protocol))
	}
	var saslErr, tlsErr error
	if strings.HasPrefix(protocol, "SASL") {
		strictPrefixes = append(strictPrefixes, "sasl.")
		config.SASL, saslErr = readSASL(p)
	}
	if strings.HasSuffix(protocol, "SSL") {
		strictPrefixes = append(strictPrefixes, "ssl.")
		config.GetTLS, tlsErr = readTLS(p, log)
	}
	if err := cmp.Or(p.checkPlaceholders(), saslErr, tlsErr); err != nil {
		return Config{}, err
	}
	return config, reportUnusedKeys(p, strictPrefixes, log)
}

// checkImplicitPlaintext rejects a file that has security settings but no
// security.protocol. Other clients would connect in plaintext.
func checkImplicitPlaintext(p properties, servers string) error {
	if strings.Contains(strings.ToUpper(servers), "SSL://") {
		return errors.New("bootstrap.servers names a TLS listener, but security.protocol is not set; set it to SSL or SASL_SSL")
	}
	for _, key := range slices.DeleteFunc(p.listUnusedKeys(), brokerKeyPattern.MatchString) {
		if prefixedKeyPattern.MatchString(key) {
			return fmt.Errorf("%s is not a Kafka client's setting; use the plain names, such as bootstrap.servers and security.protocol", quoteToken(key))
		}
		if p.values[key] != "" && hasPrefix(key, "ssl.", "sasl.") {
			return fmt.Errorf("%s is set, but security.protocol is not; set it to SSL, SASL_SSL or SASL_PLAINTEXT", quoteToken(key))
		}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(p.values)), settingNamePattern.MatchString) {
		return errors.New("the file contains no Kafka settings; expected lines such as security.protocol=SASL_SSL")
	}
	return nil
}

// reportUnusedKeys logs the keys that are ignored, and returns an error for an unsupported
// key that has one of strictPrefixes.
func reportUnusedKeys(p properties, strictPrefixes []string, log *zap.Logger) error {
	var names []string
	invalidLineCount := 0
	for _, key := range p.listUnusedKeys() {
		switch {
		case hasPrefix(key, strictPrefixes...) && p.values[key] != "" && !tuningKeyPattern.MatchString(key) && !brokerKeyPattern.MatchString(key):
			return fmt.Errorf("the security setting %s is not supported; check its spelling, or remove it (docs/kafka.md lists the supported settings)", quoteToken(key))
		case isRegistryKey(key):
		case settingNamePattern.MatchString(key):
			names = append(names, key)
		default:
			invalidLineCount++
		}
	}
	if len(names) > 0 {
		log.Info("these --kafka-config settings don't apply, and are ignored", zap.Strings("keys", names))
	}
	if invalidLineCount > 0 {
		log.Warn("--kafka-config has lines that aren't settings, which are ignored", zap.Int("lines", invalidLineCount))
	}
	return nil
}

func hasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// quoteToken quotes a key or a non-secret value for an error message. It truncates s at
// the first separator, because a trailing backslash may have appended the next line to it.
func quoteToken(s string) string {
	if end := strings.IndexAny(s, " =:"); end >= 0 {
		s = s[:end] + "…"
	}
	return `"` + text.Sanitize(s, 120) + `"`
}
