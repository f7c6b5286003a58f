package main

import (
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

func TestATeamLeadPreviewsAChangeOnTheirOwnOrganisationAlone(t *testing.T) {
	t.Parallel()
	p := newStandalone(t, `
plans: [{name: one-call, limits: [{window: month, requests: 1}]}, {name: theirs, limits: [{window: month, usd: 70}]}]
assignments: [{scope: org, id: globex, plan: theirs}]
`).start()
	now := time.Now().UTC()
	lastMonth := now.AddDate(0, 0, -now.Day())
	for id, org := range map[string]string{"1": "acme", "2": "acme", "3": "acme", "4": "globex", "5": "globex"} {
		reply := p.rest(adminKey, http.MethodPost, "/v1/record", `{"calls": [{"id": "`+id+`", "at": "`+lastMonth.Format(time.RFC3339)+
			`", "caller": {"org": "`+org+`", "consumer": "ada"}, "provider": "openai", "model": "gpt-4o", "usage": {"input_tokens": 400000}}]}`)
		require.Equal(t, http.StatusOK, reply.status, reply.body)
	}
	p.awaitReports()
	key := p.newKey(`{"role": "admin", "org": "acme"}`)

	page := signInToConsole(t, p, key).post("config/assignments/new",
		url.Values{"scope": {"consumer"}, "org": {"acme"}, "id": {"*"}, "plan": {"one-call"}}).body
	require.Regexp(t, `(?s)refused 2 more calls in `+lastMonth.Format("January 2006")+`.*>3</a> calls.*\$3\.00.*\$2\.00`, page)
	require.NotContains(t, page, "globex")

	admin := signInToConsole(t, p, adminKey)
	previewFor := func(org string) string {
		return admin.post("config/assignments/new", url.Values{"scope": {"consumer"}, "org": {org}, "id": {"*"}, "plan": {"one-call"}}).body
	}
	require.Regexp(t, `(?s)refused 2 more calls.*org=acme[^>]*>3</a> calls of acme`, previewFor("acme"), "it can affect no other")
	require.Regexp(t, `(?s)refused 3 more calls.*>5</a> calls<`, previewFor(""))

	fromFile := func(key, plan string) string {
		file := filepath.Join(t.TempDir(), "acme.yaml")
		require.NoError(t, os.WriteFile(file, []byte("assignments:\n  - {scope: consumer, org: acme, id: ada, plan: "+plan+"}"), 0o600))
		output, _ := tokentill(t, "simulate", file, "--month", lastMonth.Format("2006-01"), "--server", p.url, "--key", key).CombinedOutput()
		return string(output)
	}
	require.Contains(t, fromFile(key, "one-call"), "refused 2", "the plan is the server's")
	require.Contains(t, fromFile(key, "[]"), "line 2: assignments[0].plan")
	require.Contains(t, fromFile(adminKey, "one-call"), "line 2: assignments[0].plan", "a whole file has its own plans")

	simulate := func(key, path, fields string) restReply {
		return p.rest(key, http.MethodPost, path, `{"month": "`+lastMonth.Format("2006-01")+`", `+fields+`}`)
	}
	asAdmin := into(t, simulate(adminKey, "/v1/simulate", `"config": {}, "org": "globex"`), &pb.SimulateResponse{})
	require.Equal(t, "2", asAdmin.GetCostUsd())
	for _, path := range []string{"/v1/simulate", "/v1/simulate/progress"} {
		require.Regexp(t, `"cost_usd":\s*"3"`, simulate(key, path, `"config": {}`).body)
		for _, fields := range []string{
			`"config": {}, "org": "globex"`,
			`"config": {"assignments": [{"scope": "consumer", "org": "acme", "id": "ada", "plan": "theirs"}]}`,
			`"config": {"gateways": [{"name": "chat"}]}`,
			`"config": {}, "baseline": {"gateways": [{"name": "chat"}]}`,
		} {
			require.Equal(t, http.StatusForbidden, simulate(key, path, fields).status, fields)
		}
		require.Equal(t, http.StatusBadRequest, simulate(key, path, `"config": {}, "calls_of_org": "globex"`).status)
	}

	require.Equal(t, http.StatusOK,
		p.rest(adminKey, http.MethodPut, "/v1/gateways/chat", `{"limits": [{"window": "day", "usd": 5}]}`).status)
	require.Contains(t, previewFor("acme"), ">5</a> calls<", "what one organisation saves, another may use of a gateway's budget")
}

func TestARefusedUndoSaysWhyInWords(t *testing.T) {
	t.Parallel()
	p := newStandalone(t, "{}").start()
	const assignment = `"assignments": [{"scope": "org", "id": "acme", "plan": "a"}]`
	for _, change := range []string{
		`{"config": {"plans": [{"name": "a"}], ` + assignment + `}}`,
		`{"delete": {` + assignment + `}, "base_revision": 1}`,
		`{"delete": {"plans": [{"name": "a"}]}, "config": {"plans": [{"name": "b"}]}, "base_revision": 2}`,
		`{"config": {"plans": [{"name": "b", "on_exceed": "warn"}]}, "base_revision": 3}`,
	} {
		reply := p.rest(adminKey, http.MethodPost, "/v1/config/apply", change)
		require.Equal(t, http.StatusOK, reply.status, reply.body)
	}
	admin := signInToConsole(t, p, adminKey)
	for revision, reason := range map[string]string{
		"1": `The plan "a" has been deleted since\.`,
		"2": `The assignment [^<]*"acme"[^<]* cannot be restored: there is no plan named "a"\.`,
		"3": `The plan "b" has been changed since revision 3\.`,
	} {
		address := "history/" + revision + "?action=undo"
		posted := admin.post(address, url.Values{})
		require.GreaterOrEqual(t, posted.status, http.StatusBadRequest)
		for _, page := range []restReply{admin.get(address), posted} {
			require.Regexp(t, `<li>`+reason+`</li>`, html.UnescapeString(page.body))
			require.Contains(t, page.body, "roll back to before it")
			require.NotRegexp(t, `\[0\]|look at it again`, page.body)
		}
	}
	require.Contains(t, admin.post("history/3?action=rollback", url.Values{"base_revision": {"3"}}).body, "Nothing was changed")
}
