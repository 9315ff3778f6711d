<order>
  <STAMP>\(.value.STAMP)</STAMP>
  <ACCOUNT>\(.value.ACCOUNT)</ACCOUNT>
  <QUANTITY>\(.value.QUANTITY)</QUANTITY>
  <PRICE>\(.value.PRICE)</PRICE>
  <CURRENCY>\(.value.CURRENCY)</CURRENCY>
  <NOTE>\(.value.NOTE)</NOTE>
</order>
