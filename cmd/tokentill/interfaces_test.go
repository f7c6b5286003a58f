package main

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

var (
	scale       = flag.Int("scale", 1, "BenchmarkInterfaces has this many times 2,000 consumers and 30,000 calls")
	chosenSteps = flag.String("steps", "", "a regular expression for the steps that BenchmarkInterfaces times")
)

// BenchmarkInterfaces loads a deployment, and times each step of testdata/interfaces.txt. It prints the milliseconds of
// the first try, the median of up to 21, and the processor time of one; see docs/performance.md.
func BenchmarkInterfaces(b *testing.B) {
	steps, err := os.ReadFile("testdata/interfaces.txt")
	require.NoError(b, err)
	for _, name := range []string{"standalone", "engines"} {
		b.Run(name, func(b *testing.B) {
			eachBuild(b, func(b *testing.B) {
				deploy, chosen := newStandalone, regexp.MustCompile(*chosenSteps)
				if name == "engines" {
					deploy = newCluster
				}
				t := &timing{b: b, d: deploy(b, ""), month: meter.Month.Start(time.Now()).AddDate(0, -1, 0)}
				t.load()
				for _, step := range regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(string(steps), -1) {
					if chosen.MatchString(step) && (name == "standalone" || !strings.HasPrefix(step, "standalone")) {
						t.time(step)
					}
				}
			})
		})
	}
}

// timing is a loaded deployment.
type timing struct {
	*process
	b       *testing.B
	d       *deployment
	console consoleUser
	// month is last month, which has the history and the bill.
	month time.Time
	count int
	// adminAPI is the address of a stand-in for OpenAI's.
	adminAPI string
}

// write makes a file of a header and a number of lines that grows with the scale.
func (t *timing) write(name, header string, lines int, line func(n int) string) {
	var text strings.Builder
	text.WriteString(header)
	for n := range lines * *scale {
		text.WriteString(line(n))
	}
	require.NoError(t.b, os.WriteFile(filepath.Join(t.variable("DIR"), name), []byte(text.String()), 0o600))
}

// orgOf puts half of the consumers in one organisation, and the rest in organisations of ten.
func orgOf(consumer int) string {
	if consumer%2 == 0 {
		return "big"
	}
	return fmt.Sprint("org-", consumer/20)
}

func (t *timing) writeFiles() {
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.b.Cleanup(hook.Close)
	t.b.Setenv("OPS_URL", hook.URL)
	// One consumer in twenty goes over a limit that warns, and so has an alarm and a notice.
	assign := func(n int) string {
		plan := map[bool]string{false: "any", true: "tight"}[n%20 == 0]
		return fmt.Sprintf("  - {scope: consumer, org: %s, id: user-%d, plan: %s}\n", orgOf(n), n, plan)
	}
	t.write("server.yaml", `prices: [{provider: openai, model: gpt-4o, input: 2.50, output: 10}, {provider: openai, model: mini, input: 0.15, output: 0.6}]
plans: [{name: any, limits: [{window: month, usd: 1_000_000}]}, {name: tight, on_exceed: warn, limits: [{window: month, tokens: 1}]}]
gateways: [{name: chat, store_timeout: 10s}]
channels: [{name: ops, webhook: {url_env: OPS_URL, format: slack}}]
alerts: [{name: near, percent_above: 80, notify: [ops]}]
assignments:
  - {scope: org, id: "*", plan: any}
  - {scope: consumer, id: "*", plan: any}
`, 1000, assign)
	t.write("applied.yaml", "assignments:\n", 1000, func(n int) string { return assign(1000**scale + n) })

	const header = "time,gateway,org,consumer,app,client,provider,model,input_tokens,output_tokens,label:cost_centre\n"
	row := func(n, consumer int) string {
		call, at := costsCall(n, false), t.month.Add(28*24*time.Hour/time.Duration(30_000**scale)*time.Duration(n))
		return fmt.Sprintf("%s,chat,%s,user-%d,app-%d,web,openai,%s,%d,%d,%d\n", at.Format(time.RFC3339Nano), orgOf(consumer),
			consumer, consumer%4, call.GetModel(), call.GetInputTokens(), call.GetMaxOutputTokens(), 4000+consumer%40)
	}
	t.write("history.csv", header, 30_000, func(n int) string { return row(n, n*7919%(2000**scale)) })
	t.write("today.csv", header, 2000, func(n int) string { return row(n, n) })
	t.write("bill.csv", "start_time,amount_value,amount_currency,line_item,project_id\n", 2800, func(n int) string {
		return fmt.Sprintf("%d,0.10,usd,\"%s, %s\",project-%d\n", t.month.AddDate(0, 0, n%28).Unix(),
			[]string{"gpt-4o", "mini"}[n/28%2], []string{"input", "output"}[n/56%2], n/112)
	})
	t.write("prices.json", "{", 200, func(n int) string {
		return fmt.Sprintf(`"model-%d": {"litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 1e-6, `+
			`"output_cost_per_token": 2e-6}%s`, n, map[bool]string{false: ",", true: "}"}[n == 200**scale-1])
	})
}

// serveBill answers with about as many rows of costs as bill.csv has.
func (t *timing) serveBill() {
	var rows []billedRow
	for n := range 28 * 33 * *scale {
		rows = append(rows, billedRow{
			at: t.month.AddDate(0, 0, n/(33**scale)), key: fmt.Sprint("key-", n%(33**scale)), model: "mini", requests: 1,
			tokens: [3]int64{1000, 1000, 1000}, cents: [3]int64{10, 10, 10},
		})
	}
	pages := map[string]string{}
	for _, path := range []string{"/organization/costs", "/organization/usage/completions"} {
		pages[path] = adminPages[path](rows, "")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, pages[r.URL.Path])
	}))
	t.b.Cleanup(server.Close)
	t.b.Setenv("OPENAI_ADMIN_KEY", "a-dummy-key")
	t.adminAPI = server.URL
}

func (t *timing) load() {
	t.writeFiles()
	t.serveBill()
	t.d.configFile = filepath.Join(t.variable("DIR"), "server.yaml")
	t.process = t.d.start()
	t.time("!tokentill config apply $DIR/applied.yaml")
	t.time("!tokentill prices import $DIR/prices.json")
	for range 100 * *scale {
		t.count++
		var changes errgroup.Group
		for _, step := range []string{
			`PUT /v1/assignment {"scope": "app", "org": "big", "id": "app-$N", "plan": "any"}`,
			`POST /v1/keys {"role": "caller", "caller": {"org": "big", "consumer": "user-$N"}}`,
			`POST /v1/credits {"id": "g$N", "caller": {"org": "big"}, "usd": 5, "reason": "r"}`,
		} {
			changes.Go(t.prepare(step))
		}
		require.NoError(t.b, changes.Wait())
	}
	t.time("!tokentill import $DIR/history.csv")
	t.awaitAllReports()
	t.time("!tokentill replay $DIR/today.csv --concurrency 256")
	t.time("!tokentill bills import $DIR/bill.csv")
	t.awaitAllReports()
	t.stop()
	began := time.Now()
	t.process = t.d.start()
	fmt.Printf("%27.1f  serve, until it is ready again\n", time.Since(began).Seconds()*1000)
	t.awaitAllReports()
	t.console = signInToConsole(t.b, t.process, adminKey)
}

// variable is the value of a $NAME in a step. What it has to make is not timed.
func (t *timing) variable(name string) string {
	n := strconv.Itoa(t.count)
	switch name {
	case "N":
		return n
	case "MONTH":
		return t.month.Format("2006-01")
	case "LATER":
		return t.month.AddDate(0, 3, 0).Format(time.DateOnly)
	case "DIR":
		return filepath.Dir(t.d.configFile)
	case "ADMIN_API":
		return t.adminAPI
	case "DATA":
		return t.d.data
	case "CALL":
		return `{"gateway": "chat", "caller": {"org": "big", "consumer": "user-2"}, "provider": "openai", ` +
			`"model": "mini", "input_tokens": 10, "max_output_tokens": 10}`
	case "TICKET":
		return into(t.b, t.rest(adminKey, "POST", "/v1/reserve", t.variable("CALL")), &pb.ReserveResponse{}).GetTicket()
	case "KEY":
		return into(t.b, t.rest(adminKey, "POST", "/v1/keys", `{"role": "gateway"}`), &pb.CreateKeyResponse{}).GetInfo().GetId()
	case "REVISION":
		return regexp.MustCompile(`"revision": ?"(\d+)`).FindStringSubmatch(t.rest(adminKey, "PUT", "/v1/gateways/g"+n, "{}").body)[1]
	case "GRANT":
		require.NoError(t.b, t.prepare(`POST /v1/credits {"id": "g$N", "caller": {"org": "big"}, "usd": 5, "reason": "r"}`)())
	}
	return "g" + n
}

// prepare returns a function that takes the step.
func (t *timing) prepare(step string) func() error {
	kind, rest, _ := strings.Cut(os.Expand(strings.TrimPrefix(step, "!"), t.variable), " ")
	path, body, _ := strings.Cut(rest, " ")
	check := func(reply restReply) error {
		if reply.status != http.StatusOK || strings.Contains(reply.body, `role="alert"`) {
			return fmt.Errorf("status %d: %.300s", reply.status, reply.body)
		}
		return nil
	}
	switch kind {
	case "GET", "POST", "PUT", "DELETE":
		return func() error { return check(t.rest(adminKey, kind, path, body)) }
	case "FORM":
		form, err := url.ParseQuery(body)
		require.NoError(t.b, err)
		return func() error { return check(t.console.post(strings.TrimPrefix(path, "/console/"), form)) }
	case "gRPC":
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(
			protoreflect.FullName("tokentill.v1." + strings.ReplaceAll(path, "/", ".")))
		require.NoError(t.b, err)
		method := found.(protoreflect.MethodDescriptor)
		request, reply := t.newMessage(method.Input()), t.newMessage(method.Output())
		require.NoError(t.b, protojson.Unmarshal([]byte(body), request))
		return func() error { return t.conn.Invoke(t.b.Context(), "/tokentill.v1."+path, request, reply) }
	case "tokentill":
		rest += " --server " + t.url + " --key " + adminKey
		fallthrough
	case "local", "standalone":
		return func() error {
			if output, err := tokentill(t.b, strings.Fields(rest)...).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %.300s", err, output)
			}
			return nil
		}
	}
	return func() error { return check(t.console.get(strings.TrimPrefix(kind, "/console/"))) }
}

func (t *timing) newMessage(of protoreflect.MessageDescriptor) protoreflect.ProtoMessage {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(of.FullName())
	require.NoError(t.b, err)
	return kind.New().Interface()
}

// time repeats a step for a fifth of a second, and once more if it took under a second, as the first try may fill
// a cache.
func (t *timing) time(step string) {
	tries := 21
	if step[0] == '!' || strings.HasPrefix(step, "standalone") {
		tries = 1
	}
	var took []float64
	var used time.Duration
	began := time.Now()
	for len(took) < tries && (time.Since(began) < 200*time.Millisecond || len(took) == 1 && took[0] < 1000) {
		t.count++
		take := t.prepare(step)
		before, start := t.processorTime(), time.Now()
		if err := take(); err != nil {
			t.b.Errorf("%s: %v", step, err)
			return
		}
		took, used = append(took, time.Since(start).Seconds()*1000), used+t.processorTime()-before
	}
	first := took[0]
	slices.Sort(took)
	fmt.Printf("%9.1f%9.1f%9.1f  %.90s\n", first, took[(len(took)-1)/2], used.Seconds()*1000/float64(len(took)), step)
}

// processorTime is the sum of the server's, that of the commands that have ended, and ClickHouse's if it is known.
func (t *timing) processorTime() time.Duration {
	var ended syscall.Rusage
	require.NoError(t.b, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &ended))
	total := processorTime(t.b, t.command.Process.Pid) + time.Duration(ended.Utime.Nano()+ended.Stime.Nano())
	if *clickHousePID != 0 && t.d.namespace != "" {
		total += processorTime(t.b, *clickHousePID)
	}
	return total
}
