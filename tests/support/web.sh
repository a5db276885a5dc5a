# shellcheck shell=bash
# Installing the clients of the HTTP interface. `tests/run` sources this after services.sh.

start_curl() {
  command -v curl || debian_install curl
  provide WEIRGATE_TEST_CURL "$(command -v curl)"
}

# The tests start the browser themselves, through Playwright, which then needs no download of its own.
start_chromium() {
  chromium_path() { command -v chromium || command -v chromium-browser || command -v google-chrome; }
  chromium_path || debian_install chromium fonts-dejavu-core
  chromium_path
  provide WEIRGATE_TEST_CHROMIUM "$(chromium_path)"
}
