const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["crates/kdelay/console/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["docs/examples/**/*.js"], languageOptions: { globals: globals.node, sourceType: "commonjs" } },
];
