MODULES := $(dir $(shell find . -name go.mod -not -path './.tools/*' | sort))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.tools/$(LINT_VERSION)/golangci-lint
FUZZTIME ?= 10s

each = set -e; for module in $(MODULES); do (cd $$module && $(1)); done

.PHONY: test race vet lint fuzz bench docs redis

test: redis ## Run the tests of every module.
	@$(call each,go test ./...)

race: redis ## Run them under the race detector, which needs a C compiler.
	@$(call each,go test -race ./...)

vet:
	@$(call each,go build ./... && go vet ./...)

lint: $(LINT)
	@$(call each,$(LINT) run --config $(CURDIR)/.golangci.yml ./...)

$(LINT):
	GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

fuzz: redis ## Run each fuzz target for FUZZTIME.
	@$(call each,for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$package || exit 1; \
		done; \
	done)

bench: redis ## Compare with the peers. BENCH is a regular expression that selects benchmarks.
	@cd bench && go run ./cmd/sample -bench '$(BENCH)' && go tool benchstat -table .name -col /impl out/bench.txt

bench-cores: ## Show how each path scales with this machine's cores.
	@$(MAKE) bench BENCH=Cores

bench-compare: ## Fail if the working tree is slower than the commit BASE.
	@cd bench && go run ./cmd/gate -base '$(BASE)' -bench '$(BENCH)'

bench-report: redis ## Rewrite the figures and charts of the manual.
	@cd bench && go run ./cmd/report

redis:
	@scripts/need-redis

docs: ## Regenerate the pictures of the manual.
	go run ./docs/internal/picture docs/policies.svg
