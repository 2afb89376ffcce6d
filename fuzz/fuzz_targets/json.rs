//! Fuzzes [`kindred_fuzz::json`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(json);
