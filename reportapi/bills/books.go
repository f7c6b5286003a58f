package bills

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/price"
	"github.com/tokentill/tokentill/internal/warehouse"
	"github.com/tokentill/tokentill/reportapi/statement"
)

// item is a class of usage of a model, by its modelKey. Either is empty where a bill does not say.
type item struct {
	model string
	class meter.Class
}

// booked is what the books have of an item on a day.
type booked struct {
	// priced includes estimated, and late, which is the part whose calls may have ended on the next day.
	priced, estimated, late warehouse.Sum
	unpriced                int64
}

// entry is what the books have of an item, with the parts of it that the bill's cost leaves out as Priority Tier.
type entry struct {
	booked
	priority         warehouse.Sum
	unpricedPriority int64
}

// calls counts the calls of a model on a day.
type calls struct {
	booked, estimated, late int64
	// early is the day before's late.
	early int64
	// billed is empty if the bill does not count calls.
	billed map[source]int64
}

// day is both sides of one provider's UTC day.
type day struct {
	start time.Time
	bills []dayBill
	items map[item]*entry
	calls map[string]*calls
	// names are those that the books have the day's usage under.
	names map[price.Target]bool
	// priority is what its calls of the priority tier cost.
	priority meter.NanoUSD
	// hasLateCalls is true if any began within longestCall of its end.
	hasLateCalls bool
	// buckets is nil if there is no bill.
	buckets map[item]*bucket
}

// account is both sides of one provider's month, and of the days before and after it.
type account struct {
	provider string
	days     []*day
	// models has a name for each modelKey: the books', if they have one.
	models   map[string]string
	adjusted meter.NanoUSD
	// priority is what each organisation's calls cost that the bill leaves out as Priority Tier.
	priority          map[string]meter.NanoUSD
	isPriorityUnknown bool
	// usesPriority is true if the totals show any call of that tier.
	usesPriority bool
}

func (a *account) dayOf(at time.Time) *day { return a.days[at.Sub(a.days[0].start)/(24*time.Hour)] }

// inMonth leaves out the days before and after the month, which are read only for the calls that straddle midnight.
func (a *account) inMonth() []*day { return a.days[1 : len(a.days)-1] }

// at returns a map's entry, which it makes if need be.
func at[K comparable, V any](entries map[K]*V, key K) *V {
	if entries[key] == nil {
		entries[key] = new(V)
	}
	return entries[key]
}

// model returns the key that the books' name for a model shares with a bill's. Bills have display names, which put the
// same words in another order: "Claude Haiku 3.5" is claude-3-5-haiku-20241022.
func (a *account) model(name string) string {
	name = price.WithoutDate(price.CanonicalModel(price.Target{Provider: a.provider, Model: name}))
	var words, numbers []string
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return strings.ContainsRune(" -._", r) }) {
		switch {
		case word == "gpt": // Azure's meters may leave it out
		case '0' <= word[0] && word[0] <= '9':
			numbers = append(numbers, word)
		default:
			words = append(words, word)
		}
	}
	slices.Sort(words)
	key := cmp.Or(strings.Join(append(words, numbers...), " "), name)
	if a.models[key] == "" {
		a.models[key] = strings.ReplaceAll(name, " ", "-")
	}
	return key
}

// comparison is the state of comparing one month.
type comparison struct {
	Bills
	month statement.Month
	// only is the one provider to compare, if any.
	only     string
	accounts map[string]*account
	// coveredBy gives the provider whose bill has another's calls.
	coveredBy map[string]string
	notes     []string
}

func (c *comparison) note(format string, arguments ...any) {
	if text := fmt.Sprintf(format, arguments...); !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

func (c *comparison) billedAs(provider string) string {
	provider = price.CanonicalProvider(provider)
	return cmp.Or(c.coveredBy[provider], provider)
}

// account returns nil for a provider that is not compared.
func (c *comparison) account(provider string) *account {
	provider = c.billedAs(provider)
	if provider == "" || c.only != "" && provider != c.billedAs(c.only) {
		return nil
	}
	if c.accounts[provider] == nil {
		a := &account{provider: provider, models: map[string]string{}, priority: map[string]meter.NanoUSD{}}
		for _, start := range c.dayStarts() {
			a.days = append(a.days, &day{
				start: start, items: map[item]*entry{}, calls: map[string]*calls{}, names: map[price.Target]bool{},
			})
		}
		c.accounts[provider] = a
	}
	return c.accounts[provider]
}

func (c *comparison) dayStarts() (starts []time.Time) {
	for start := c.month.Start().AddDate(0, 0, -1); !start.After(c.month.End()); start = start.AddDate(0, 0, 1) {
		starts = append(starts, start)
	}
	return starts
}

// purpose is what a month is read for. Each reads more of the single calls than the one before.
type purpose int

const (
	forTotals   purpose = iota
	forSettling         // Priority Tier
	forCauses           // also the calls that were estimated or may straddle midnight
)

// read reads a month's bills and books, and sums them into buckets.
func (b Bills) read(ctx context.Context, month statement.Month, provider string, why purpose) (*comparison, error) {
	c := &comparison{
		Bills: b, month: month, only: provider, accounts: map[string]*account{}, coveredBy: map[string]string{},
	}
	edges := append(c.dayStarts(), month.End().AddDate(0, 0, 1))
	stored, err := b.load(edges[0], edges[len(edges)-1])
	if err != nil {
		return nil, err
	}
	for _, bill := range stored {
		for _, other := range bill.GetAlsoCovers() {
			c.coveredBy[price.CanonicalProvider(other)] = price.CanonicalProvider(bill.GetProvider())
		}
	}
	for _, bill := range stored {
		if a := c.account(bill.GetProvider()); a != nil {
			a.dayOf(bill.day).bills = append(a.dayOf(bill.day).bills, bill)
		}
	}
	for _, provider := range slices.Sorted(maps.Keys(c.accounts)) {
		c.dropIncomplete(c.accounts[provider])
	}
	query := warehouse.Query{Edges: edges[:1:1], GroupBy: []meter.Dimension{meter.Provider, meter.Model}}
	for _, end := range edges[1:] {
		if why == forCauses {
			query.Edges = append(query.Edges, end.Add(-longestCall))
		}
		query.Edges = append(query.Edges, end)
	}
	for row, err := range b.Warehouse.Query(ctx, query) {
		if err != nil {
			return nil, err
		}
		c.addTotals(row)
	}
	if why == forCauses {
		if err := c.readCalls(ctx); err != nil {
			return nil, err
		}
	}
	for _, provider := range slices.Sorted(maps.Keys(c.accounts)) {
		a := c.accounts[provider]
		if why != forTotals {
			if err := c.readPriority(ctx, a); err != nil {
				return nil, err
			}
		}
		for _, d := range a.days {
			c.fillBuckets(a, d)
		}
	}
	return c, nil
}

// dropIncomplete leaves a day without a kind of bill unless each of the month's accounts with the provider has it. The
// books do not say which account a call used, so the calls of a missing one would look as if they were not billed.
func (c *comparison) dropIncomplete(a *account) {
	names := map[string]bool{}
	for _, d := range a.inMonth() {
		for _, bill := range d.bills {
			names[bill.name()] = true
		}
	}
	if len(names) < 2 {
		return
	}
	sorted := slices.Sorted(maps.Keys(names))
	c.note("The bill of %s is the sum of %s.", a.provider, strings.Join(sorted, " and "))
	for _, d := range a.days {
		for _, kind := range []string{Cost, Usage} {
			missing := slices.IndexFunc(sorted, func(name string) bool {
				return !slices.ContainsFunc(d.bills, func(bill dayBill) bool {
					return bill.GetKind() == kind && bill.name() == name
				})
			})
			if missing < 0 || !d.has(kind) {
				continue
			}
			d.bills = slices.DeleteFunc(d.bills, func(bill dayBill) bool { return bill.GetKind() == kind })
			if statement.MonthOf(d.start) == c.month {
				c.note("The %s of %s is missing on some days, so that of the others is left out on those too.", kind,
					sorted[missing])
			}
		}
	}
}

func (c *comparison) addTotals(row warehouse.Row) {
	a := c.account(row.Group[0])
	if a == nil {
		return
	}
	d, model := a.dayOf(row.Start), a.model(row.Group[1])
	for _, used := range row.Sums.Classes() {
		if used.Class != meter.Adjustment {
			sum := at(d.items, item{model, used.Class})
			sum.priced = sum.priced.Plus(warehouse.Sum{Quantity: used.Quantity - used.Unpriced, Cost: used.Cost})
			sum.unpriced += used.Unpriced
			d.names[price.Target{Provider: row.Group[0], Model: row.Group[1]}] = true
		} else if statement.MonthOf(row.Start) == c.month {
			a.adjusted += used.Cost
		}
	}
	d.priority += meter.NanoUSD(row.Sums[warehouse.PriorityNanoUSD].Quantity)
	a.usesPriority = a.usesPriority || row.Sums[warehouse.PriorityCharges].Quantity > 0
	d.hasLateCalls = d.hasLateCalls || row.Start.After(d.start)
	counts := at(d.calls, model)
	counts.booked += row.Sums[warehouse.Requests].Quantity
	counts.estimated += row.Sums[warehouse.EstimatedRequests].Quantity
}
