package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// callWith sends an object and returns the answer's body.
func (r *remote) callWith(ctx context.Context, method, path string, fields object) ([]byte, error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return r.call(ctx, method, path, body)
}

// put creates or changes the object that subject describes, such as `user "ops"`.
func (r *remote) put(ctx context.Context, subject, path string, fields object) error {
	_, err := r.callWith(ctx, http.MethodPut, path, fields)
	return conclude("Saved", subject, err)
}

func (r *remote) delete(ctx context.Context, subject, path string) error {
	_, err := r.call(ctx, http.MethodDelete, path, nil)
	return conclude("Deleted", subject, err)
}

func conclude(deed, subject string, err error) error {
	if err != nil {
		return about(subject, err)
	}
	_, err = fmt.Printf("%s %s.\n", deed, subject)
	return err
}

// about names the object, since the API's "Not Found" does not.
func about(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}

func named(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

func (v *inVhost) named(kind, name string) string {
	return fmt.Sprintf("%s %q in vhost %q", kind, name, v.Vhost)
}

// jsonObject is an argument such as '{"max-length": 1000}'.
type jsonObject struct{ fields object }

func (j *jsonObject) UnmarshalText(text []byte) (err error) {
	if j.fields, err = decode[object](text); err != nil || j.fields == nil || !json.Valid(text) {
		return fmt.Errorf(`%q is not a JSON object: write it in single quotes, like '{"key": 1}'`, text)
	}
	return nil
}
