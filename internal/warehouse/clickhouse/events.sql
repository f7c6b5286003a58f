{{- /*
The page is chosen from narrow columns, and without FINAL, which would read every body. Its first quarter-hour is found
beforehand, in the table's own order, so that the search stops there.
*/ -}}
{{define "matching" -}}
    toInt64(quarter) BETWEEN {first_quarter:Int64} AND {last_quarter:Int64} AND kind IN {kinds:Array(UInt8)}
        {{- if .Plan.Quarters}} AND toInt64(quarter) IN {quarters:Array(Int64)}{{end}}
        {{- range .Filters}} AND {{.}}{{end}}
        {{- if .Plan.Model}} AND has(fact_models, {model:String}){{end}}
        {{- if .Plan.Measure}} AND has(fact_measures, {measure:String}){{end}}
        {{- if .Plan.ID}} AND startsWith(id, {id:String}){{end}}
{{- end -}}

WITH (
    SELECT min(quarter) FROM (
        SELECT quarter FROM events WHERE {{template "matching" .}} AND toInt64(quarter) <= {last_quarter:Int64} - 900
        ORDER BY quarter DESC LIMIT {limit:UInt32}
    )
    HAVING count() > 0
) AS earliest, page AS (
    SELECT quarter, kind, identity FROM events
    WHERE {{template "matching" .}} AND quarter >= ifNull(earliest, toDateTime(greatest({last_quarter:Int64} - 899, 0), 'UTC'))
        AND (toUnixTimestamp64Micro(at), identity, kind) < ({at:Int64}, toFixedString(unhex({identity:String}), 16), {kind:UInt8})
    ORDER BY at DESC, identity DESC, kind DESC
    LIMIT {limit:UInt32}
)
SELECT argMin(body, position)
FROM events
WHERE (quarter, kind, identity) IN page
GROUP BY at, identity, kind
ORDER BY at DESC, identity DESC, kind DESC
