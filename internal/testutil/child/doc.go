// Package child finds and runs the programs that tests and benchmarks need, and keeps them from outliving their parent.
package child
