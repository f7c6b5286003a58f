package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	rig "github.com/tokentill/tokentill/enforcer/internal/enforcertest"
)

func TestShutdownWaitsForTheUsageOfACallWhoseClientHasLeftOverHTTP2(t *testing.T) {
	t.Parallel()
	certified := httptest.NewUnstartedServer(nil)
	certified.EnableHTTP2 = true
	certified.StartTLS()
	defer certified.Close()

	f, listener := newFixture(t, ""), rig.Listen(t)
	proxy := New(Options{Broker: f.Broker, Authenticator: f.Authenticator, Keys: f.Keys, Getenv: rig.Getenv})
	stop := rig.Run(t, func(ctx context.Context) error {
		return proxy.Serve(ctx, tls.NewListener(listener, certified.TLS), time.Minute)
	})
	f.url = "http://" + listener.Addr().String()

	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	client := certified.Client()
	client.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) {
		return conn, nil
	}
	f.main.Handle(func(w http.ResponseWriter, r *http.Request) {
		_ = conn.Close()
		for f.takesConnections() {
			time.Sleep(time.Millisecond)
		}
		select {
		case <-time.After(200 * time.Millisecond):
			rig.Reply(w, r)
		case <-r.Context().Done():
		}
	})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		"https://"+listener.Addr().String()+chatPath+"?key="+f.key, strings.NewReader(rig.Chat))
	require.NoError(t, err)
	_, err = client.Do(request) //nolint:bodyclose // there is no reply
	require.Error(t, err)

	stop()
	require.Equal(t, []string{charged}, f.Charges(1))
}
