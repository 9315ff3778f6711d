// Package mskiam adds the AWS_MSK_IAM SASL mechanism of Amazon MSK to those that a
// Kafka config file can select. Import it for its side effect:
//
//	import _ "github.com/weirbridge/weir/pkg/mskiam"
//
// It is a separate package because it links the AWS SDK. Credentials come from the
// SDK's default chain, and the JAAS options are those of aws-msk-iam-auth.
package mskiam

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/twmb/franz-go/pkg/sasl"
	awssasl "github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/weirbridge/weir/internal/kafka/clientconfig"
)

func init() { clientconfig.RegisterIAM(newMechanism) }

func newMechanism(options clientconfig.IAMOptions) (sasl.Mechanism, error) {
	setExpiryWindow := func(cache *aws.CredentialsCacheOptions) { cache.ExpiryWindow = 5 * time.Minute }
	sdkConfig, err := config.LoadDefaultConfig(context.Background(),
		config.WithSharedConfigProfile(options.ProfileName),
		config.WithRegion(options.STSRegion),
		config.WithDefaultRegion("aws-global"),
		config.WithCredentialsCacheOptions(setExpiryWindow))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS settings: %w", err)
	}
	provider := sdkConfig.Credentials
	if options.RoleARN != "" {
		provider = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(sdkConfig), options.RoleARN, func(role *stscreds.AssumeRoleOptions) {
			role.RoleSessionName = cmp.Or(options.RoleSessionName, "weir")
			if options.RoleExternalID != "" {
				role.ExternalID = &options.RoleExternalID
			}
		}), setExpiryWindow)
	}
	return awssasl.ManagedStreamingIAM(func(ctx context.Context) (awssasl.Auth, error) {
		credentials, err := provider.Retrieve(ctx)
		if err != nil {
			return awssasl.Auth{}, &clientconfig.CredentialsError{
				Cause:  fmt.Errorf("cannot get AWS credentials (%w)", err),
				Remedy: "give this process a role, a profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
			}
		}
		return awssasl.Auth{AccessKey: credentials.AccessKeyID, SecretKey: credentials.SecretAccessKey, SessionToken: credentials.SessionToken}, nil
	}), nil
}
