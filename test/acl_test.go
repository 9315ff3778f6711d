package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// aclUserCount is the number of SASL users on an aclBroker. Each role of each subtest has its own
// user, so that no grant applies to another role.
const aclUserCount = 100

// An aclBroker is Apache Kafka with StandardAuthorizer that denies by default. Its plaintext listener,
// which the test itself uses, has every permission.
type aclBroker struct {
	address        string
	clientSettings string
	unusedUsers    chan string
}

func startACLBroker(t *testing.T) *aclBroker {
	b := &aclBroker{unusedUsers: make(chan string, aclUserCount)}
	var logins strings.Builder
	for i := range aclUserCount {
		b.unusedUsers <- fmt.Sprint("user", i)
		fmt.Fprintf(&logins, ` user_user%d="secret"`, i)
	}
	broker, stateDirectory := testkafka.StartApache(t, "--secure", "--set", "allow.everyone.if.no.acl.found=false", "--set",
		"listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required"+logins.String()+";")
	settings, err := os.ReadFile(filepath.Join(stateDirectory, "scram.properties"))
	if err != nil {
		t.Fatal(err)
	}
	b.address, b.clientSettings = broker.Address(), string(settings)
	return b
}

// runSubtest runs test in parallel, on a new pipeline.
func (b *aclBroker) runSubtest(t *testing.T, name string, test func(*testing.T, *e2e.Pipeline)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, e2e.NewWithBroker(t, testkafka.Connect(t, b.address), 1))
	})
}

// A grant allows one operation on one resource. A name that ends in "-" is a prefix.
type grant struct {
	operation    kadm.ACLOperation
	resourceType kmsg.ACLResourceType
	name         string
}

func listTopicGrants(topic string, operations ...kadm.ACLOperation) (grants []grant) {
	for _, operation := range operations {
		grants = append(grants, grant{operation, kmsg.ACLResourceTypeTopic, topic})
	}
	return grants
}

// createUser creates a user with exactly these grants, and returns the flags that connect as that
// user.
func (b *aclBroker) createUser(t *testing.T, p *e2e.Pipeline, grants []grant) []string {
	t.Helper()
	var user string
	select {
	case user = <-b.unusedUsers:
	default:
		t.Fatal("all SASL users are allocated; increase aclUserCount")
	}
	client := p.Kafka.NewClient()
	create := kmsg.NewPtrCreateACLsRequest()
	for _, g := range slices.Compact(grants) {
		pattern := kmsg.ACLResourcePatternTypeLiteral
		if strings.HasSuffix(g.name, "-") {
			pattern = kmsg.ACLResourcePatternTypePrefixed
		}
		create.Creations = append(create.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: g.resourceType, ResourceName: g.name, ResourcePatternType: pattern,
			Principal: "User:" + user, Host: "*", Operation: g.operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	if _, err := create.RequestWith(e2e.NewContext(t), client); err != nil {
		t.Fatal(err)
	}
	// The broker applies ACLs asynchronously, after the controller has acknowledged them.
	describe := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: new("User:" + user), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	e2e.WaitUntil(t, "the ACLs of "+user, func() bool {
		response, err := describe.RequestWith(e2e.NewContext(t), client)
		if err != nil {
			t.Fatal(err)
		}
		aclCount := 0
		for _, resource := range response.Resources {
			aclCount += len(resource.ACLs)
		}
		return aclCount == len(create.Creations)
	})

	settings := fmt.Sprintf("%ssasl.mechanism=PLAIN\nsasl.jaas.config=M required username=%q password=\"secret\";\n", b.clientSettings, user)
	// An empty --brokers overrides the Pipeline's default, and selects the file's bootstrap.servers.
	return []string{writeKafkaConfig(t, settings), "--brokers="}
}

// revokeGrant returns grants without revoked. With keepDescribe, the resource stays
// visible, so the denial comes from the operation rather than from a metadata request.
func revokeGrant(grants []grant, revoked grant, keepDescribe bool) []grant {
	grants = slices.DeleteFunc(slices.Clone(grants), func(g grant) bool { return g == revoked })
	if keepDescribe {
		grants = append(grants, grant{kadm.OpDescribe, revoked.resourceType, revoked.name})
	}
	return grants
}

// waitForDenial waits for a log line that advises granting the operation of missing,
// and names its resource.
func waitForDenial(t *testing.T, missing grant, processes ...*e2e.Process) {
	t.Helper()
	resource := map[kmsg.ACLResourceType]string{
		kmsg.ACLResourceTypeTopic: missing.name, kmsg.ACLResourceTypeGroup: " group",
		kmsg.ACLResourceTypeCluster: "the cluster", kmsg.ACLResourceTypeTransactionalId: "transactional id",
	}[missing.resourceType]
	// The spaces exclude IdempotentWrite, and topic names that derive from the test's name.
	operation := map[kadm.ACLOperation]string{
		kadm.OpRead: " Read ", kadm.OpWrite: " Write ", kadm.OpCreate: " Create ", kadm.OpDescribe: " Describe ",
	}[missing.operation]
	hasLoggedDenial := func(process *e2e.Process) bool {
		return slices.ContainsFunc(process.Logs(operation), func(entry proc.Entry) bool { return strings.Contains(entry.Line, resource) })
	}
	expected := fmt.Sprintf("an error that names%sand %s", operation, resource)
	e2e.WaitUntil(t, expected, func() bool { return processes[0].HasExited() || slices.ContainsFunc(processes, hasLoggedDenial) })
	if !slices.ContainsFunc(processes, hasLoggedDenial) {
		t.Fatalf("%s exited without logging %s", processes[0].Name, expected)
	}
}

func testDocumentedACLs(t *testing.T) {
	broker := startACLBroker(t)
	runPipelineACLTests(t, broker)
	runProducerACLTests(t, broker)
	runDeadLetterACLTests(t, broker)
}
