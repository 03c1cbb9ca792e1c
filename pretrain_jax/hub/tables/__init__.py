"""One name table per family."""

from pretrain_jax.hub.tables import albert, bert, distilbert, gpt, roberta

TABLES = {
    table.model_type: table
    for table in (
        albert.ALBERT,
        bert.BERT,
        distilbert.DISTILBERT,
        gpt.GPT,
        gpt.GPT2,
        roberta.ROBERTA,
        roberta.XLM_R,
    )
}
