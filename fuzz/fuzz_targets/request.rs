//! Fuzzes [`kindred_fuzz::request`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(request);
