package install

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weirbridge/weir/internal/cli"
)

// A container is a Weir container from the compose file or the Kubernetes manifest.
type container struct {
	words          []string
	env            []string
	gracePeriod    time.Duration
	secretsPath    string   // secretsPath is the mount path of the secret files.
	mountedSecrets []string // mountedSecrets names the mounted files, or is nil if all are mounted.
	probes         []probe

	memoryLimit    cli.Bytes
	writableMounts []string
}

type probe struct{ path, port, scheme string }

type composeService struct {
	Profiles, Command, Ports, Volumes []string
	Environment                       map[string]string
	Grace                             time.Duration `yaml:"stop_grace_period"`
}

func readComposeServices(t testing.TB) map[string]composeService {
	t.Helper()
	var file struct{ Services map[string]composeService }
	requireNoError(t, yaml.Unmarshal([]byte(readRepositoryFile(t, "infra/compose.yaml")), &file))
	return file.Services
}

// readComposeContainers returns the pipeline's containers, by name.
func readComposeContainers(t testing.TB) map[string]container {
	t.Helper()
	results := map[string]container{}
	for name, service := range readComposeServices(t) {
		if !slices.Contains(service.Profiles, "pipeline") {
			continue
		}
		c := container{words: service.Command, gracePeriod: service.Grace}
		for _, variable := range slices.Sorted(maps.Keys(service.Environment)) {
			c.env = append(c.env, variable+"="+service.Environment[variable])
		}
		for _, volume := range service.Volumes {
			c.secretsPath = strings.Split(volume, ":")[1]
		}
		results[name] = c
	}
	return results
}

type kubernetesProbe struct {
	Get struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

type kubernetesPod struct {
	Grace      int `yaml:"terminationGracePeriodSeconds"`
	Containers []struct {
		Name  string
		Args  []string
		Env   []struct{ Name, Value string }
		Ports []struct {
			Name   string
			Number int `yaml:"containerPort"`
		}
		Liveness  kubernetesProbe `yaml:"livenessProbe"`
		Readiness kubernetesProbe `yaml:"readinessProbe"`
		Mounts    []struct {
			Path     string `yaml:"mountPath"`
			ReadOnly bool   `yaml:"readOnly"`
		} `yaml:"volumeMounts"`
		Resources struct{ Limits struct{ Memory string } }
	}
	Volumes []struct {
		Secret struct{ Items []struct{ Path string } }
	}
}

// readKubernetesContainers returns the manifest's containers, by name.
func readKubernetesContainers(t testing.TB) map[string]container {
	t.Helper()
	results := map[string]container{}
	for decoder := yaml.NewDecoder(strings.NewReader(readRepositoryFile(t, "infra/kubernetes/weir.yaml"))); ; {
		var object struct {
			Spec struct{ Template struct{ Spec kubernetesPod } }
		}
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return results
		}
		requireNoError(t, err)
		pod := object.Spec.Template.Spec
		for _, spec := range pod.Containers {
			c := container{words: spec.Args, gracePeriod: time.Duration(pod.Grace) * time.Second, secretsPath: spec.Mounts[0].Path}
			requireNoError(t, c.memoryLimit.UnmarshalText([]byte(spec.Resources.Limits.Memory+"B")))
			for _, mount := range spec.Mounts {
				if !mount.ReadOnly {
					c.writableMounts = append(c.writableMounts, mount.Path)
				}
			}
			for _, variable := range spec.Env {
				c.env = append(c.env, variable.Name+"="+cmp.Or(variable.Value, "pod-0"))
			}
			for _, item := range pod.Volumes[0].Secret.Items {
				c.mountedSecrets = append(c.mountedSecrets, item.Path)
			}
			ports := map[string]string{}
			for _, port := range spec.Ports {
				ports[port.Name] = strconv.Itoa(port.Number)
			}
			for _, p := range []kubernetesProbe{spec.Liveness, spec.Readiness} {
				c.probes = append(c.probes, probe{p.Get.Path, ports[p.Get.Port], cmp.Or(p.Get.Scheme, "HTTP")})
			}
			results[spec.Name] = c
		}
	}
}
