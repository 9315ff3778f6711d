package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const supportedMechanisms = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"

// iamHandlers and oidcHandlers are the Java callback handlers that Weir has an
// equivalent for. Any other class is custom Java code, which Weir cannot run.
var (
	iamHandlers  = []string{"IAMClientCallbackHandler", "IAMOAuthBearerLoginCallbackHandler"}
	oidcHandlers = []string{"OAuthBearerLoginCallbackHandler", "JaasClientOauthLoginCallbackHandler"}
)

// A CredentialsError is a failure to obtain the token or keys for SASL authentication.
type CredentialsError struct {
	Cause error
	// Remedy tells the user what to change.
	Remedy string
	// Permanent is set if a retry cannot succeed.
	Permanent bool
}

func (e *CredentialsError) Error() string { return e.Cause.Error() }
func (e *CredentialsError) Unwrap() error { return e.Cause }

func readSASL(p properties) (sasl.Mechanism, error) {
	jaas, err := parseJAAS(p.getValue("sasl.jaas.config"), p.directory)
	if err != nil {
		return nil, err
	}
	name := strings.ToUpper(p.getValue("sasl.mechanism", "sasl.mechanisms"))
	for _, key := range []string{"sasl.login.callback.handler.class", "sasl.client.callback.handler.class"} {
		class := strings.TrimPrefix(path.Ext("."+p.getValue(key)), ".")
		switch {
		case slices.Contains(iamHandlers, class):
			// MSK's IAM listener accepts the same credentials with AWS_MSK_IAM as with OAUTHBEARER.
			name = "AWS_MSK_IAM"
		case class != "" && !slices.Contains(oidcHandlers, class):
			return nil, fmt.Errorf("%s names the Java class %s, which Weir cannot run; put the credentials in sasl.jaas.config", key, quoteToken(class))
		}
	}

	var mechanism sasl.Mechanism
	switch name {
	case "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512":
		mechanism, err = readPassword(name, p, jaas)
	case "OAUTHBEARER":
		mechanism, err = readOAuth(p, jaas)
	case "AWS_MSK_IAM":
		mechanism, err = readIAM(jaas)
	case "":
		return nil, errors.New("sasl.mechanism is not set; use " + supportedMechanisms)
	default:
		return nil, fmt.Errorf("sasl.mechanism %s is not supported; use %s", quoteToken(name), supportedMechanisms)
	}
	if err := cmp.Or(jaas.checkPlaceholders(), err); err != nil {
		return nil, err
	}
	jaas.ignoreKeys("serviceName", "debug")
	if unused := jaas.listUnusedKeys(); len(unused) > 0 {
		return nil, fmt.Errorf("the option %s in sasl.jaas.config is not supported with %s; check its spelling, or remove it", quoteToken(unused[0]), name)
	}
	return mechanism, nil
}

func readPassword(mechanism string, p, jaas properties) (sasl.Mechanism, error) {
	user := cmp.Or(jaas.getValue("username"), p.getValue("sasl.username"))
	password := cmp.Or(jaas.getValue("password"), p.getValue("sasl.password"))
	if user == "" || password == "" {
		return nil, fmt.Errorf("%s requires a username and a password; put them in sasl.jaas.config (with a backslash "+
			"at the end of each line but the last), or in sasl.username and sasl.password", mechanism)
	}
	if user != cmp.Or(p.getValue("sasl.username"), user) || password != cmp.Or(p.getValue("sasl.password"), password) {
		return nil, errors.New("sasl.jaas.config conflicts with sasl.username or sasl.password; keep one of them")
	}
	if mechanism == "PLAIN" {
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	}
	auth := scram.Auth{User: user, Pass: password, IsToken: strings.EqualFold(jaas.getValue("tokenauth"), "true")}
	if mechanism == "SCRAM-SHA-256" {
		return auth.AsSha256Mechanism(), nil
	}
	return auth.AsSha512Mechanism(), nil
}
