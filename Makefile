PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# The co-simulation is compiled C++. Where there is no compiler, the ziglang wheel stands in.
COMPILER := $(if $(shell command -v c++ || command -v g++ || command -v clang++),,ziglang)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt $(COMPILER)

.PHONY: demo setup test test-slow lint text-finder

demo: .venv/.demo
	$(BIN)/cxrelay demo

setup: .venv/.everything

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile

# As root, with micromamba and Debian's qemu-user, mmdebstrap and systemd-container.
test-slow: setup
	$(BIN)/python -m pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The device's finder of burnt-in text. It needs Debian, and CXRELAY_DATA. The fonts are unpacked and
# not installed, so that it learns none of those that test it.
TYPEFACES := 3270 bebas-neue cmu comic-neue courier-prime dancingscript dejavu-core dejavu-extra \
  dkg-handwriting dotgothic16 humor-sans league-spartan liberation2 noto-core ocr-a roboto-unhinted \
  routed-gothic unifont wqy-microhei
WORK ?= build/text-finder
text-finder: setup
	mkdir -p $(WORK)/fonts
	cd $(WORK)/fonts && apt-get download $(TYPEFACES:%=fonts-%) && \
	  for each in *.deb; do dpkg -x $$each $${each%%_*} && rm $$each; done
	TF_ENABLE_ONEDNN_OPTS=1 $(BIN)/python -m cxrelay_training.finders.burnt_in_text \
	  $(CXRELAY_DATA)/xray $(CXRELAY_DATA)/findings --fonts $(WORK)/fonts --checkpoints $(WORK) \
	  --out edge/cxrelay_edge/analysis/text_finder.tflite

# A .venv that another Python made, or that no longer runs, is made anew.
ifeq ($(findstring (python $(PYTHON_VERSION)),$(shell $(BIN)/python -m pip --version 2>/dev/null)),)
.PHONY: $(BIN)/pip
endif

# PYTHON is run, and not only looked for: a pyenv shim can be there and fail. uv is installed from
# outside this folder, where .python-version would make the shim of python3 fail too.
$(BIN)/pip:
	@set -e; if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
	  $(PYTHON) -m venv --clear .venv; \
	else \
	  echo "$(PYTHON) is missing or cannot make a .venv, so uv will get Python $(PYTHON_VERSION)."; \
	  tools=$$(mktemp -d); trap 'rm -rf "$$tools"' EXIT; \
	  (cd "$$tools" && python3 -m venv .); \
	  "$$tools/bin/pip" install --quiet --disable-pip-version-check -c constraints.txt uv; \
	  UV_SYSTEM_CERTS=1 "$$tools/bin/uv" venv --seed --clear --python $(PYTHON_VERSION) .venv; \
	fi

.venv/.demo: pyproject.toml constraints.txt $(BIN)/pip
	$(INSTALL) -e '.[demo]'
	touch $@

.venv/.everything: pyproject.toml constraints.txt $(BIN)/pip
	$(INSTALL) -e '.[demo,training,dev]'
	touch $@ .venv/.demo
