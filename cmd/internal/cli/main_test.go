package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestEveryFlagOfANodeHasItsVariable(t *testing.T) {
	checked := 0
	for _, command := range newParser().Model.Children {
		if command.Name != "serve" && command.Name != "dev" {
			continue
		}
		for _, flag := range command.Flags {
			checked++
			if want := variablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")); !slices.Contains(flag.Envs, want) {
				t.Errorf("%s --%s has the variables %v, want %s", command.Name, flag.Name, flag.Envs, want)
			}
		}
	}
	if checked == 0 {
		t.Error("found no flags")
	}
}

func TestHelpHasExamples(t *testing.T) {
	for _, command := range newParser().Model.Children {
		if command.Type == kong.CommandNode && command.Name != "version" && !strings.Contains(command.Detail, "trefoil "+command.Name) {
			t.Errorf("the help of %s has no example", command.Name)
		}
	}
}

func TestVariables(t *testing.T) {
	for pair, accepted := range map[string]bool{
		"TREFOIL_DATA=/x": true, "TREFOIL_SECRET=x": true, "TREFOIL_EXPECT=": true, "TREFOILS=1": true,
		"TREFOIL_SERVICE_HOST=10.0.0.1": true, "TREFOIL_PORT=tcp://10.0.0.1:5672": true, "TREFOIL_AMQP_PORT_5672_TCP_ADDR=10.0.0.1": true,
		"TREFOIL_DAT=/x": false, "trefoil_data=/x": false, "TREFOIL_AMQP_PORT=5672": false, "TREFOIL_SECERT=hush": false,
	} {
		t.Run(pair, func(t *testing.T) {
			name, value, _ := strings.Cut(pair, "=")
			t.Setenv(name, value)
			parser := newParser()
			err := checkEnvironment(parser.Model)
			if accepted && err == nil {
				_, err = parser.Parse([]string{"serve"})
			}
			if accepted != (err == nil) || err != nil && (!strings.Contains(err.Error(), name) || strings.Contains(err.Error(), value)) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]size{
		"512": 512, "64MiB": 64 << 20, "64 mib\r\n": 64 << 20, "1.5GB": 1_500_000_000, "2Gi": 2 << 30,
		"1,5GB": 0, "-1": 0, "60%": 0, "lots": 0, "": 0, "9EiB": 0,
	} {
		var got size
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
}
