package ctl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// object is one JSON object of the API.
type object map[string]any

// at reaches into nested objects by a dotted name.
func (o object) at(path string) any {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		return o[name]
	}
	inner, _ := o[name].(map[string]any)
	return object(inner).at(rest)
}

func (o object) text(path string) string { return plain(o.at(path)) }

func decode[T any](body []byte, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil || !json.Valid(body) {
		return value, fmt.Errorf("could not parse JSON document: %w", json.Unmarshal(body, new(T)))
	}
	return value, nil
}

func (r *run) get(names ...string) (object, error) {
	return decode[object](r.Call(r.ctx, http.MethodGet, r.Path(names...), nil))
}

func (r *run) list(names ...string) ([]object, error) {
	return decode[[]object](r.Call(r.ctx, http.MethodGet, r.Path(names...), nil))
}

func (r *run) put(fields object, names ...string) error {
	body, err := json.Marshal(fields)
	if err == nil {
		_, err = r.Call(r.ctx, http.MethodPut, r.Path(names...), body)
	}
	return err
}

func (r *run) delete(names ...string) error {
	_, err := r.Call(r.ctx, http.MethodDelete, r.Path(names...), nil)
	return err
}

func (r *run) user(name string) (object, error) {
	user, err := r.get("users", name)
	return user, orMissing(err, fail(noUser, `User "%s" does not exist`, name))
}

func noVHost(name string) error { return fail(badData, "Virtual host '%s' does not exist", name) }

// parse reads an argument that is JSON.
func parse[T any](argument string) (T, error) { return decode[T]([]byte(argument), nil) }
