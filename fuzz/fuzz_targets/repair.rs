//! Fuzzes [`kindred_fuzz::repair`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(repair);
