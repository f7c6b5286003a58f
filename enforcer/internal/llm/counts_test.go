package llm

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestAKeyWithADotInItIsNotTakenForAPath(t *testing.T) {
	require.Nil(t, countsOf(gjson.Parse(`{"cost.total_cost": 1}`)).statedCost())
	require.Equal(t, new("2"), countsOf(gjson.Parse(`{"cost.total_cost": 1, "cost": {"total_cost": 2}}`)).statedCost())
}
