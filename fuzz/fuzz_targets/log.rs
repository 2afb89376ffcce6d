//! Fuzzes [`kindred_fuzz::log`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(log);
