package backup

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
)

func sample(t *testing.T) []byte {
	var file bytes.Buffer
	w, err := Create(&file)
	section := func(name string, batches int) {
		err = errors.Join(err, w.Encode(Queue, &backuppb.Queue{Vhost: []byte("/"), Name: []byte(name)}))
		for i := range batches {
			err = errors.Join(err, w.Encode(Batch, &backuppb.Batch{Position: uint64(i), Messages: []*backuppb.Message{{Payload: []byte(name), State: 1}}}))
		}
	}
	err = errors.Join(err, w.Encode(Header, &backuppb.Header{Id: []byte("id")}))
	section("a", 1)
	err = errors.Join(err, w.Write(Abandon, nil))
	section("a", 2)
	section("b", 3)
	if err = errors.Join(err, w.Write(Commit, nil), w.Write(End, nil)); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestOnlyCommittedSectionsCount(t *testing.T) {
	file := bytes.NewReader(sample(t))
	index, err := Verify(file)
	if err != nil || len(index.Sections) != 2 || index.Sections[0].Source == index.Sections[1].Source {
		t.Fatalf("got %+v, %v", index, err)
	}
	for i, section := range index.Sections {
		var positions []uint64
		err := section.Batches(file, func(body []byte) error {
			position, _, err := Count(body)
			positions = append(positions, position)
			return err
		})
		if want := []uint64{0, 1, 2}[:i+2]; err != nil || !slices.Equal(positions, want) || section.Messages != uint64(len(want)) {
			t.Errorf("%+v has batches at %v (%v), want %v", section, positions, err, want)
		}
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	whole := sample(t)
	for i := range whole {
		if _, err := Verify(bytes.NewReader(whole[:i])); !errors.Is(err, ErrTruncated) {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
		for bit := range 8 {
			damaged := slices.Clone(whole)
			damaged[i] ^= 1 << bit
			if _, err := Verify(bytes.NewReader(damaged)); err == nil {
				t.Errorf("bit %d of byte %d can be flipped", bit, i)
			}
		}
	}
	if _, err := Verify(bytes.NewReader(slices.Concat(whole, whole))); !errors.Is(err, ErrDamaged) {
		t.Errorf("two backups in one file: %v", err)
	}
}
