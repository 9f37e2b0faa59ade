// Package console serves the web console: static files that call the management API with the user's own login.
//
// The files are served as they are written, with no build step. Start at assets/app.js, which picks a module of
// assets/pages by the address. All elements are made in assets/dom.js, which cannot turn text into markup.
package console

import (
	"embed"
	"net/http"
)

//go:embed assets
var assets embed.FS

// policy allows only our own files and API. Trusted Types have the browser refuse innerHTML and its like.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Mount adds the console's page at / and its files below /console/. They hold no data, so they need no login.
func Mount(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, "index.html") })
	mux.HandleFunc("GET /console/{file...}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("file")) })
}

func serve(w http.ResponseWriter, r *http.Request, file string) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache") // After an upgrade, old and new modules must not mix.
	http.ServeFileFS(w, r, assets, "assets/"+file)
}
