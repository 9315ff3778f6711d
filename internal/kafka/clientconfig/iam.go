package clientconfig

import (
	"errors"

	"github.com/twmb/franz-go/pkg/sasl"
)

// IAMOptions are the JAAS options of aws-msk-iam-auth. An empty field is unset.
type IAMOptions struct {
	ProfileName, STSRegion                   string
	RoleARN, RoleSessionName, RoleExternalID string
}

// newIAMMechanism is nil unless the program imports pkg/mskiam.
var newIAMMechanism func(IAMOptions) (sasl.Mechanism, error)

// RegisterIAM sets the constructor of the AWS_MSK_IAM mechanism. Call it only from
// an init function.
func RegisterIAM(constructor func(IAMOptions) (sasl.Mechanism, error)) { newIAMMechanism = constructor }

func readIAM(jaas properties) (sasl.Mechanism, error) {
	if newIAMMechanism == nil {
		return nil, errors.New(`this program was built without the AWS_MSK_IAM mechanism; ` +
			`add import _ "github.com/weirbridge/weir/pkg/mskiam" to its main package`)
	}
	jaas.ignoreKeys("awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs")
	return newIAMMechanism(IAMOptions{
		ProfileName:     jaas.getValue("awsProfileName"),
		STSRegion:       jaas.getValue("awsStsRegion"),
		RoleARN:         jaas.getValue("awsRoleArn"),
		RoleSessionName: jaas.getValue("awsRoleSessionName"),
		RoleExternalID:  jaas.getValue("awsRoleExternalId"),
	})
}
