#!/bin/bash
# Makes this folder a repository of two commits, and prints them: `old` as of 2024, then `new`.
set -eu
cd "$(dirname "$0")"
git init --quiet
mkdir -p src
cp ../nccl-tests/src/{all_reduce.cu,no_gpu.h} src/
for age in old new; do
  cp "$age"/* .
  git add Makefile types.h src
  git commit --quiet --message "$age"
done
echo "$(git rev-parse HEAD~) $(git rev-parse HEAD)"
