//! Fuzzes [`kindred_fuzz::damaged_store`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(damaged_store);
