package interop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestRecipeEnrichesRecords(t *testing.T) {
	t.Parallel()
	routes := http.NewServeMux()
	routes.HandleFunc("GET /customers/007", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"tier": "gold"}`) })
	service := httptest.NewServer(routes)
	defer service.Close()
	r := loadRecipe(t, "Enrich a record", "http://127.0.0.1:8080", service.URL)
	const unknownCustomer = `{"customer": "008"}`
	r.Kafka.ProduceValues(r.Source, unknownCustomer, `{"customer": "007", "total": 30.50}`)
	r.requireResults(`{"customer":"007","tier":"gold","total":30.50}`)
	if letters := r.Kafka.ReadAll(r.Source + "-dlt"); len(letters) != 1 || string(letters[0].Value) != unknownCustomer {
		t.Errorf("got %d dead letters, expected only %s", len(letters), unknownCustomer)
	}
}

func TestRecipeFiltersRecords(t *testing.T) {
	t.Parallel()
	r := loadRecipe(t, "Filter records", "http://127.0.0.1:8080", startPricingService(t))
	const matching = `{"country": "NO", "total": 1000}`
	r.Kafka.ProduceValues(r.Source, `{"country": "NO", "total": 999.99}`, matching, `{"country": "SE", "total": 5000}`)
	r.requireResults("priced " + matching)
}
