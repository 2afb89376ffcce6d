//! Fuzzes [`kindred_fuzz::manifest`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(manifest);
