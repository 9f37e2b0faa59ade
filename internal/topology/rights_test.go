package topology

import (
	"testing"
)

func TestTopicPermissionsTakeNamesLiterally(t *testing.T) {
	rights, err := Rights{}.WithTopic(TopicPermission{User: "a.b", VHost: "v", Exchange: "x", Write: "^{vhost}-{username}$"})
	if err != nil {
		t.Fatal(err)
	}
	if !rights.AllowsTopic(Write, "x", "v-a.b") || rights.AllowsTopic(Write, "x", "v-aXb") ||
		rights.AllowsTopic(Read, "x", "v-a.b") || !rights.AllowsTopic(Read, "other", "k") {
		t.Error("the permission selects the wrong keys")
	}
}
