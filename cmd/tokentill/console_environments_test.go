package main

import (
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokentill/tokentill/internal/engine/enginetest"
)

func TestAPreviewTriesAChangeInEveryEnvironment(t *testing.T) {
	t.Parallel()
	d := newCluster(t, "plans: [{name: one-call, limits: [{window: month, requests: 1}]}]")
	d.useEngine("--redis", "eu="+enginetest.Redis(t))
	us := []string{"--redis", "us=" + enginetest.Redis(t)}
	inUS := d.start(append(us, "--environment", "us", "--run", "enforcer")...)
	inEU := d.start(append(us, "--environment", "eu")...)
	now := time.Now().UTC()
	lastMonth := now.AddDate(0, 0, -now.Day())
	for id, p := range map[string]*process{"1": inUS, "2": inUS, "3": inUS, "4": inEU} {
		reply := p.rest(adminKey, http.MethodPost, "/v1/record", `{"calls": [{"id": "`+id+`", "at": "`+lastMonth.Format(time.RFC3339)+
			`", "caller": {"org": "acme"}, "provider": "openai", "model": "gpt-4o", "usage": {"input_tokens": 400000}}]}`)
		require.Equal(t, http.StatusOK, reply.status, reply.body)
	}
	inEU.awaitReports()

	page := signInToConsole(t, inEU, adminKey).post("config/assignments/new",
		url.Values{"scope": {"org"}, "id": {"acme"}, "plan": {"one-call"}}).body
	require.Contains(t, page, "refused 2 more calls in "+lastMonth.Format("January 2006")+" in us.")
	require.Regexp(t, `environment=eu[^>]*>1</a> calls of acme in eu`, page)
	require.Regexp(t, `environment=us[^>]*>3</a> calls of acme in us`, page)

	reply := inEU.rest(adminKey, http.MethodPost, "/v1/simulate",
		`{"config": {}, "environment": "us", "month": "`+lastMonth.Format("2006-01")+`"}`)
	require.Contains(t, reply.body, "Only the calls in us are tried. Limits apply separately in the other environments: eu.")
}
