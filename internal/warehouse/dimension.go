package warehouse

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// Dimension is something that usage can be filtered and grouped by, as the API names it.
type Dimension string

// The dimensions that are not labels. Each is a column of the same name.
const (
	Org         Dimension = "org"
	Consumer    Dimension = "consumer"
	App         Dimension = "app"
	Client      Dimension = "client"
	Gateway     Dimension = "gateway"
	Provider    Dimension = "provider"
	Model       Dimension = "model"
	Environment Dimension = "environment"
)

// Columns lists those dimensions.
var Columns = []Dimension{Org, Consumer, App, Client, Gateway, Provider, Model, Environment}

// AllLabels groups by a call's whole set of labels. DecodeLabels reads its values. The API does not offer it.
const AllLabels Dimension = "labels"

var everyDimension = []Dimension{Environment, AllLabels, Org, Consumer, App, Client, Gateway, Provider, Model}

// DecodeLabels reads a value of AllLabels.
func DecodeLabels(value string) (labels map[string]string, err error) {
	err = json.Unmarshal([]byte(value), &labels)
	return labels, err
}

const labelPrefix = "label:"

// Label returns the dimension for one of the calls' labels.
func Label(name string) Dimension { return Dimension(labelPrefix + name) }

// LabelName returns the label that the dimension stands for, if it is one.
func (d Dimension) LabelName() (string, bool) { return strings.CutPrefix(string(d), labelPrefix) }

// Valid says whether the dimension is one of the Columns, or a label with a name.
func (d Dimension) Valid() bool {
	if name, isLabel := d.LabelName(); isLabel {
		return name != ""
	}
	return slices.Contains(Columns, d)
}

// in returns the dimension's value for a call.
func (d Dimension) in(call *pb.Call) string {
	if name, isLabel := d.LabelName(); isLabel {
		return call.GetLabels()[name]
	}
	caller := call.GetCaller()
	return [...]string{
		caller.GetOrg(), caller.GetConsumer(), caller.GetApp(), caller.GetClient(),
		call.GetGateway(), call.GetProvider(), call.GetModel(), call.GetEnvironment(),
	}[slices.Index(Columns, d)]
}

// columnsOf returns a call's dimensions in the order of the tables' columns. The model is not
// among them, as it belongs to each fact.
func columnsOf(call *pb.Call) []string {
	caller := call.GetCaller()
	return []string{
		call.GetEnvironment(), call.GetGateway(),
		caller.GetOrg(), caller.GetConsumer(), caller.GetApp(), caller.GetClient(),
		call.GetProvider(),
	}
}

// dimensionsOf stands for a call's columns and labels, so that rows are keyed by one short value.
func dimensionsOf(call *pb.Call) meter.Digest {
	parts := columnsOf(call)
	if labels := call.GetLabels(); len(labels) > 0 {
		for _, name := range slices.Sorted(maps.Keys(labels)) {
			parts = append(parts, name, labels[name])
		}
	}
	return meter.DigestOf(parts...)
}
