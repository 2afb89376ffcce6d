//! Fuzzes [`kindred_fuzz::operations`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(operations);
