MODULES := $(dir $(shell find . -name go.mod -not -path './.tools/*' | sort))
PUBLISHED := ./ rules/ cmd/pawl/ $(dir $(wildcard adapter/*/go.mod))
LINT_VERSION := 2.12.2
LINT_HOME := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)
LINT := $(LINT_HOME)/bin/golangci-lint
FUZZTIME ?= 10s
SOAKTIME ?= 2m

# $(call each,COMMAND,MODULES) runs a command in each of the modules, by default in all.
each = set -e; for module in $(or $(2),$(MODULES)); do (cd $$module && $(1)); done

.PHONY: test race vet lint fuzz soak platforms api-check api-record install-check bench bench-cores bench-compare bench-report docs redis postgres redis-long jobs-long

test: redis postgres ## Run the tests of every module.
	@$(call each,go test ./...)

race: redis postgres ## Run them with smaller loads under the race detector, which needs a C compiler.
	@$(call each,go test -race -short ./...,$(PUBLISHED))

vet:
	@$(call each,go vet ./...)

lint: $(LINT)
	@$(call each,$(LINT) run --config $(CURDIR)/.golangci.yml ./...)

fuzz: redis ## Run each fuzz target for FUZZTIME.
	@$(call each,for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $$package || exit 1; \
		done; \
	done,$(PUBLISHED))

soak: ## Check the promises under mixed load for SOAKTIME.
	go run ./fuzz/soak -for $(SOAKTIME)

redis-long: redis ## Flood Redis at several distances. It needs an idle machine.
	cd adapter/pawlredis && PAWL_TEST_LONG=1 go test -count 1 -timeout 30m -v -run 'TestLong' .

jobs-long: redis postgres ## Work off large backlogs on asynq and River, and kill a worker. It takes 20 minutes.
	@$(call each,PAWL_TEST_LONG=1 go test -count 1 -timeout 30m -v -run 'TestBacklog|TestKill' .,adapter/pawlasynq adapter/pawlriver)

platforms: redis postgres ## On Linux on amd64 with qemu-user: test without assembly, on 386 and on arm64, and build for darwin and windows.
	go test -tags purego ./...
	@$(call each,GOARCH=386 go test ./...,$(PUBLISHED))
	@$(call each,GOARCH=arm64 PAWL_TEST_EXEC=qemu-aarch64 go test -short -exec qemu-aarch64 ./...,$(PUBLISHED))
	@$(call each,GOOS=darwin GOARCH=arm64 go vet ./... && GOOS=windows go vet ./...,$(PUBLISHED))

api-check: ## Fail if the API differs from its record.
	@scripts/api

api-record: ## Rewrite the API's record, and show what it has lost.
	@scripts/api record

install-check: redis ## Install and use each published module outside the checkout.
	@scripts/check-install

bench: redis ## Compare with the peers. BENCH is a regular expression that selects benchmarks.
	@cd bench && go run ./cmd/sample -bench '$(BENCH)' && go tool benchstat -table .name -col /impl out/bench.txt

bench-cores: ## Show how each path scales with this machine's cores.
	@cd bench && go run ./cmd/sample -bench Cores && go tool benchstat -table .name -row /goroutines -col /impl -filter .unit:sec/op out/bench.txt

bench-compare: ## Fail if the working tree is slower than the commit BASE.
	@cd bench && go run ./cmd/gate -base '$(BASE)' -bench '$(BENCH)'

bench-report: redis ## Rewrite the figures and charts of the manual, or only the tables that SECTIONS names.
	@cd bench && go run ./cmd/report -sections '$(SECTIONS)'

docs: ## Regenerate the picture of the policies, and the charts and tables that come from simulations.
	go run ./docs/internal/picture docs/policies.svg
	cd bench && go test ./cmd/report -run 'TestGoodputUnderOverload|TestDraw' -v -draw

redis:
	@scripts/need-server redis-server redis-server $(PAWL_REDIS_SERVER)

postgres:
	@scripts/need-server postgresql initdb /usr/lib/postgresql/*/bin/initdb

# conda-forge's build saves minutes of compiling.
$(LINT):
	{ command -v micromamba && micromamba create -qy -p $(LINT_HOME) --override-channels -c conda-forge golangci-lint=$(LINT_VERSION); } || \
		GOBIN=$(LINT_HOME)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
