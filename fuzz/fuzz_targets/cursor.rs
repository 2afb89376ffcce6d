//! Fuzzes [`kindred_fuzz::cursor`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(cursor);
