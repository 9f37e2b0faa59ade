package httpfront

import (
	"errors"
	"log/slog"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/auth/oauth"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
)

// signOnHandlers serves the console's single sign-on, to browsers that have no login yet.
type signOnHandlers struct {
	provider *oauth.Provider // may be nil
	logger   *slog.Logger
}

// maxSignOnBytes has room for the longest refresh token.
const maxSignOnBytes = 2 * oauth.MaxTokenBytes

func (h signOnHandlers) getSignOn(r *request) (answer, error) {
	return one(r, map[string]bool{"enabled": h.provider.SignsOn()})
}

// signOn sends a browser to the provider or, if it brings a code or a refresh token, trades that.
func (h signOnHandlers) signOn(r *request) (answer, error) {
	if !h.provider.SignsOn() {
		return answer{}, badRequest("single sign-on is not set up: see --oauth-client-id")
	}
	back, err := decodeUpTo(r, maxSignOnBytes, func(o *jsondoc.Object) oauth.Return {
		return oauth.Return{Code: o.Text("code", ""), Verifier: o.Text("verifier", ""), RedirectURI: o.Text("redirect_uri", ""), RefreshToken: o.Text("refresh_token", "")}
	})
	if err != nil {
		return answer{}, err
	}
	if back.Code == "" && back.RefreshToken == "" {
		departure, err := h.provider.Depart(r.ctx, back.RedirectURI)
		return h.conclude(r, departure, err)
	}
	tokens, err := h.provider.Redeem(r.ctx, back)
	return h.conclude(r, tokens, err)
}

func (h signOnHandlers) conclude(r *request, body any, err error) (answer, error) {
	if err == nil {
		return one(r, body)
	}
	h.logger.Warn("a sign-on has failed", "client", r.RemoteAddr, "reason", err)
	if down, ok := errors.AsType[*auth.Unavailable](err); ok {
		return answer{}, unavailable(down.Told())
	}
	return answer{}, badRequest("%v", err)
}
