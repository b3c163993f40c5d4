mod conversations;
mod diagnoses;
