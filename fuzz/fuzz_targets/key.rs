//! Fuzzes [`kindred_fuzz::key`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(key);
