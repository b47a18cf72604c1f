<mujoco model="rover">
  <!-- A 3 kg indoor robot with two driven wheels, and a ball caster at each end. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.002" damping="0.002" frictionloss="0.01"/>
    <geom type="sphere" size="0.06" mass="0.15"/>
    <velocity kv="0.2" ctrlrange="-21 21" forcerange="-1 1"/>
    <default class="caster">
      <geom size="0.02" mass="0.02" condim="1" priority="1000"/>
    </default>
  </default>
  <worldbody>
    <body name="chassis" pos="0 0 0.06">
      <freejoint/>
      <geom type="box" size="0.13 0.08 0.025" pos="-0.01 0 0" mass="2.6"/>
      <geom class="caster" pos="-0.13 0 -0.04"/>
      <geom class="caster" pos="0.13 0 -0.038"/>
      <body name="left_wheel" pos="0 0.12 0">
        <joint name="left"/>
        <geom/>
      </body>
      <body name="right_wheel" pos="0 -0.12 0">
        <joint name="right"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="left"/>
    <velocity joint="right"/>
  </actuator>
</mujoco>
