#!/usr/bin/env bash
# Copies the prebuilt libraries out of node_modules, with the licences of all that they bundle.
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/node_modules"
target=../assets/third_party

rm -rf "$target"
mkdir "$target"
cp graphiql/graphiql.min.{js,css} react/umd/react.production.min.js react-dom/umd/react-dom.production.min.js "$target"
cp graphql-ws/umd/graphql-ws.min.js "$target"
cp meros/browser/index.mjs "$target/meros.js"
cp meros/browser/index.d.ts "$target/meros.d.ts"

# GraphiQL's style sheet holds the two fonts, so their packages are here for their licences alone.
packages=$(npm ls --prefix .. --omit=dev --all --parseable | tail -n +2 | sed "s|^$(pwd -P)/||" | sort)
for package in $packages; do
  find "$package" -maxdepth 1 -type f -iname 'licen[cs]e*' | sort | while read -r licence; do
    printf '==== %s\n\n%s\n\n' "$package" "$(tr -d '\r' <"$licence")"
  done
done >"$target/LICENSES.txt"
