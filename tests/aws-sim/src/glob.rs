//! The wildcards of EC2 filters and of IAM policies.

#[derive(Clone, Copy)]
enum Token {
    Literal(char),
    AnyRun,
    AnyOne,
    OneOrNone,
}

pub(crate) struct Glob(Vec<Token>);

impl Glob {
    /// `*` is any run, `?` one character or none, and a backslash makes either, or itself, literal.
    pub fn filter(pattern: &str) -> Self {
        let mut characters = pattern.chars().peekable();
        let tokens = std::iter::from_fn(|| {
            Some(match characters.next()? {
                '*' => Token::AnyRun,
                '?' => Token::OneOrNone,
                '\\' => Token::Literal(characters.next_if(|next| "*?\\".contains(*next)).unwrap_or('\\')),
                other => Token::Literal(other),
            })
        });
        Self(tokens.collect())
    }

    /// `*` is any run and `?` exactly one character. There is no escape.
    pub fn iam(pattern: &str) -> Self {
        let tokens = pattern.chars().map(|character| match character {
            '*' => Token::AnyRun,
            '?' => Token::AnyOne,
            other => Token::Literal(other),
        });
        Self(tokens.collect())
    }

    /// The only text that matches, if there is no wildcard.
    pub fn literal(&self) -> Option<String> {
        self.0.iter().map(|token| if let Token::Literal(character) = token { Some(*character) } else { None }).collect()
    }

    pub fn matches(&self, text: &str) -> bool {
        let text: Vec<char> = text.chars().collect();
        // Whether the tokens so far can match the text's first n characters.
        let mut reached = vec![false; text.len() + 1];
        reached[0] = true;
        for token in &self.0 {
            let before = reached.clone();
            for n in 0..=text.len() {
                let stepped = n > 0 && before[n - 1];
                reached[n] = match *token {
                    Token::Literal(character) => stepped && text[n - 1] == character,
                    Token::AnyOne => stepped,
                    Token::OneOrNone => stepped || before[n],
                    Token::AnyRun => before[n] || (n > 0 && reached[n - 1]),
                };
            }
        }
        reached[text.len()]
    }
}
