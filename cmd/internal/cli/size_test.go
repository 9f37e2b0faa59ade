package cli

import "testing"

func TestALimitIsASizeOrAShareAndNeverAByteByMistake(t *testing.T) {
	for text, want := range map[string]limit{
		"0.4": {Share: 0.4}, "1.5": {Share: 1.5}, "2.0": {Share: 2}, "40%": {Share: 0.4},
		"1.5GB": {Bytes: 1_500_000_000}, "50000000": {Bytes: 50_000_000}, "1B": {Bytes: 1}, "1": {Bytes: 1},
		"0,4": {}, "-0.4": {}, "1000.5": {}, "NaN": {}, "lots": {},
	} {
		var got limit
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == limit{}) {
			t.Errorf("%q is %+v (%v), want %+v", text, got, err, want)
		}
	}
	if err := new(size).UnmarshalText([]byte("1.5")); err == nil {
		t.Error("1.5 passes for a size")
	}
}
