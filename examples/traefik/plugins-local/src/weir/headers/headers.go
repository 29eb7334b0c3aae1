// Package headers is a Traefik middleware that runs before and after forwardAuth asks Weir.
package headers

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

var forClient = []string{
	"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "X-RateLimit-Window",
	"RateLimit", "RateLimit-Policy", "X-Weir-Idempotency",
}

// Many servers read X_Weir_Key_Id or X.Weir.Key.Id as X-Weir-Key-Id.
var reserved = regexp.MustCompile(`(?i)x[^a-z0-9]weir[^a-z0-9][\w.-]*`)

// Config says on which side of forwardAuth the middleware stands: "before" or "after".
type Config struct {
	Step string `json:"step"`
}

// CreateConfig is called by Traefik.
func CreateConfig() *Config {
	return &Config{}
}

// New is called by Traefik.
func New(_ context.Context, next http.Handler, config *Config, _ string) (http.Handler, error) {
	if config.Step != "before" && config.Step != "after" {
		return nil, fmt.Errorf("step is %q; write before or after", config.Step)
	}
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if config.Step == "before" {
			dropForged(request.Header)
		} else {
			moveBudgets(request.Header, response.Header())
		}
		next.ServeHTTP(response, request)
	}), nil
}

// dropForged removes a client's own X-Weir- headers, and its wish to have the true ones dropped.
func dropForged(request http.Header) {
	for name := range request {
		if reserved.MatchString(name) {
			delete(request, name)
		}
	}
	for i, value := range request["Connection"] {
		request["Connection"][i] = reserved.ReplaceAllString(value, "")
	}
}

// moveBudgets moves the headers that forwardAuth has put on the request to the response.
func moveBudgets(request, response http.Header) {
	for _, name := range forClient {
		if value := request.Get(name); value != "" {
			response.Set(name, value)
			request.Del(name)
		}
	}
	// For scripts of the origins that the API allows. It adds to the API's own list.
	response.Add("Access-Control-Expose-Headers", strings.Join(forClient, ", ")+", Retry-After")
}
