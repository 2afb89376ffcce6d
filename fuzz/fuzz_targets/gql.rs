//! Fuzzes [`kindred_fuzz::gql`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(gql);
