package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tokentill/tokentill/internal/engine/enginetest"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

const trafficConfig = `prices:
  - {provider: openai, model: big, input: 2.50, output: 10}
  - {provider: anthropic, model: big, input: 2.50, output: 10}
  - {provider: gemini, model: big, input: 2.50, output: 10}
  - {provider: bedrock, model: big, input: 2.50, output: 10}
  - {provider: vertex, model: big, input: 2.50, output: 10}
providers:
  - {name: openai, base_url: %[1]q, api_key_env: PROVIDER_KEY}
  - {name: anthropic, base_url: %[1]q, api_key_env: PROVIDER_KEY}
  - {name: gemini, base_url: %[1]q, api_key_env: PROVIDER_KEY}
  - {name: bedrock, api: bedrock, region: us-east-1, base_url: %[1]q}
  - {name: vertex, api: vertex, project: acme, region: europe-west4, base_url: %[1]q, api_key_env: PROVIDER_KEY}
plans: [{name: any, limits: [{window: month, usd: 1_000_000}]}]
gateways: [{name: chat, store_timeout: 10s}]
assignments: [{scope: org, id: "*", plan: any}]
extproc: {gateway: chat, provider: openai, caller_headers: {org: x-team}}
`

// frontDoor is a server, as its clients reach it through the proxy or through Envoy.
type frontDoor struct {
	*process
	name, url, key string
}

// BenchmarkTraffic reports the processor time that a server takes for a call, with 32 in flight: through the proxy on the
// engines and in standalone, and through Envoy, whose own time is not counted. With -before, the two builds take turns,
// so that both meet the same noise.
func BenchmarkTraffic(b *testing.B) {
	calls := trafficCalls(b)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		index, _ := strconv.Atoi(r.Header.Get("X-Call"))
		calls[index].answer(w, r)
	}))
	b.Cleanup(provider.Close)
	for name, value := range map[string]string{
		"PROVIDER_KEY": "a-dummy-key", "AWS_ACCESS_KEY_ID": "a-dummy-id", "AWS_SECRET_ACCESS_KEY": "a-dummy-key",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "AWS_BEARER_TOKEN_BEDROCK": "",
	} {
		b.Setenv(name, value)
	}
	for _, way := range []string{"proxy", "standalone", "envoy"} {
		b.Run(way, func(b *testing.B) {
			doors := []frontDoor{openFrontDoor(b, "now", os.Args[0], way, provider)}
			if *otherBuild != "" {
				doors = append(doors, openFrontDoor(b, "before", *otherBuild, way, provider))
			}
			for index, call := range calls {
				if way == "envoy" && call.provider != "openai" { // deploy/envoy.yaml routes to no other
					continue
				}
				doors := doors
				if call.provider == "bedrock" || call.provider == "vertex" {
					doors = doors[:1]
				}
				b.Run(call.name, func(b *testing.B) { measureInTurns(b, doors, index, call) })
			}
		})
	}
}

// measureInTurns counts all the time from a server's first call until its last is in the reports.
func measureInTurns(b *testing.B, doors []frontDoor, index int, call trafficCall) {
	const turns, turn = 4, 750 * time.Millisecond
	var used, made [2]float64
	addTime := func(sign float64) {
		for i, door := range doors {
			door.awaitReports()
			used[i] += sign * float64(processorTime(b, door.command.Process.Pid).Microseconds())
		}
	}
	for _, door := range doors {
		door.load(b, index, call, turn/2) // to warm it up
	}
	addTime(-1)
	for range turns {
		for i, door := range doors {
			made[i] += float64(door.load(b, index, call, turn))
		}
	}
	addTime(1)
	b.ReportMetric(0, "ns/op")
	for i, door := range doors {
		b.ReportMetric(used[i]/made[i], door.name+"-µs/call")
	}
	if len(doors) > 1 {
		b.ReportMetric(used[0]/made[0]/(used[1]/made[1]), "ratio")
	}
}

func openFrontDoor(b *testing.B, name, program, way string, provider *httptest.Server) frontDoor {
	executable = program
	defer func() { executable = os.Args[0] }()
	deploy, config := newCluster, fmt.Sprintf(trafficConfig, provider.URL)
	if way == "standalone" {
		deploy = newStandalone
	}
	if name == "before" { // it may not know the clouds
		config = regexp.MustCompile(`.*(bedrock|vertex).*\n`).ReplaceAllString(config, "")
	}
	p := deploy(b, config).start("--proxy", "127.0.0.1:0", "--extproc", "127.0.0.1:0")
	newKey := func(request string) string {
		return into(b, p.rest(adminKey, http.MethodPost, "/v1/keys", request), &pb.CreateKeyResponse{}).GetKey()
	}
	key := newKey(`{"role": "caller", "caller": {"org": "acme"}, "gateway": "chat"}`)
	if way != "envoy" {
		return frontDoor{p, name, p.waitForOutput(proxyAddress)[1] + "/PROVIDER", key}
	}
	address := provider.Listener.Addr().String()
	return frontDoor{p, name, enginetest.StartEnvoy(b, nil,
		map[string]string{"tokentill": p.waitForOutput(extprocAddress)[1], "openai": address, "azure": address},
		"TOKENTILL_GATEWAY_KEY="+newKey(`{"role": "gateway"}`), "ACME_KEY="+key, "OPENAI_API_KEY=a-dummy-key",
		"AZURE_OPENAI_KEY=a-dummy-key"), key}
}

// load repeats a call for a while, and returns how many it made.
func (d frontDoor) load(b *testing.B, index int, call trafficCall, length time.Duration) int64 {
	const inFlight = 32
	transport := &http.Transport{MaxIdleConnsPerHost: inFlight, DisableCompression: true}
	defer transport.CloseIdleConnections()
	send := func() error {
		request, err := http.NewRequest(http.MethodPost, strings.Replace(d.url, "PROVIDER", call.provider, 1)+call.path,
			bytes.NewReader(call.body))
		if err != nil {
			return err
		}
		request.Header = http.Header{
			"Authorization": {"Bearer " + d.key}, "X-Call": {strconv.Itoa(index)}, "Accept": {"application/json"},
			"Content-Type": {"application/json"}, "User-Agent": {"OpenAI/Python 2.0.0"}, "X-Stainless-Lang": {"python"},
			"X-Stainless-Os": {"Linux"}, "X-Stainless-Arch": {"x64"}, "X-Stainless-Retry-Count": {"0"},
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if err == nil && (response.StatusCode != http.StatusOK || response.Header.Get("X-Tokentill-Verdict") != "allow") {
			err = fmt.Errorf("%s: %.500s", response.Status, reply)
		}
		return err
	}
	var made atomic.Int64
	var callers errgroup.Group
	end := time.Now().Add(length)
	for range inFlight {
		callers.Go(func() (err error) {
			for ; err == nil && time.Now().Before(end); made.Add(1) {
				err = send()
			}
			return err
		})
	}
	require.NoError(b, callers.Wait())
	return made.Load()
}
