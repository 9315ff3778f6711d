package mskiam_test

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka/clientconfig"
	_ "github.com/weirbridge/weir/pkg/mskiam"
)

func TestRequestIsSignedWithEnvironmentCredentials(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "s3cret", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	config, err := clientconfig.Load("testdata/msk.properties", zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	// The host is only an input to the signature. No connection is opened.
	_, message, err := config.SASL.Authenticate(t.Context(), "b-1.example.kafka.eu-west-1.amazonaws.com:9098")
	if request := string(message); err != nil || !strings.Contains(request, "AKIDEXAMPLE/") || !strings.Contains(request, "/eu-west-1/kafka-cluster/") {
		t.Errorf("signed request is %s, with error %v", request, err)
	}
}
